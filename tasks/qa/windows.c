#include "tasks/qa/windows.h"

#include <inttypes.h>

#include "base/containers.h"
#include "base/log.h"

enum {
    WINDOW_OVERHEAD = 6, /* the special tokens, a token of the question, and one to advance by */
    USUAL_STRIDE = 128,
    MOST_N_BEST = 1000,
};

/* How far an answer may lie from its offset, beyond the drift that miscounting explains. */
enum { NEAR_BYTES = 64 };

bool windows_resolve_options(DataOptions *options, Error *error) {
    if (options->doc_stride == 0) {
        bool roomy = options->max_seq_length >= USUAL_STRIDE + 32;
        options->doc_stride = roomy ? USUAL_STRIDE : options->max_seq_length / 3;
        if (!roomy)
            log_note("doc_stride is %" PRId64
                     ", as the usual %d does not suit max_seq_length %" PRId64,
                     options->doc_stride, USUAL_STRIDE, options->max_seq_length);
    }
    if (options->doc_stride < DOC_STRIDE_NONE ||
        options->doc_stride > options->max_seq_length - WINDOW_OVERHEAD)
        return input_error(
            error,
            "doc_stride is the overlap of two windows, and %" PRId64
            " leaves those of max_seq_length %" PRId64 " no room to advance; try %" PRId64,
            options->doc_stride, options->max_seq_length, options->max_seq_length / 3);
    return option_resolve("n_best_size", &options->n_best_size, 20, 1, MOST_N_BEST, error);
}

/* Where code point `index` starts, and by how many bytes an offset might have drifted on the way
 * there if its author counted bytes or UTF-16 units, or had other line ends. */
static size_t find_code_point(Slice text, int64_t index, size_t *drift) {
    size_t at = 0;
    for (*drift = 0; at < text.length; at++) {
        bool starts = !utf8_continues(text.bytes[at]);
        if (starts && index-- == 0)
            break;
        *drift += !starts || text.bytes[at] == '\n';
    }
    return at;
}

/* How far into `text` its first `answer` starts, or SIZE_MAX. */
static size_t distance_forward(Slice text, Slice answer) {
    const char *found = memmem(text.bytes, text.length, answer.bytes, answer.length);
    return found ? (size_t)(found - text.bytes) : SIZE_MAX;
}

static char *reversed(Slice text) {
    char *copy = xmalloc(text.length);
    for (size_t i = 0; i < text.length; i++)
        copy[i] = text.bytes[text.length - 1 - i];
    return copy;
}

/* The same from the other end. It searches reversed copies, because memmem takes linear time even
 * on repetitive text but only goes forward. */
static size_t distance_backward(Slice text, Slice answer) {
    char *in = reversed(text), *wanted = reversed(answer);
    size_t distance = distance_forward((Slice){in, text.length}, (Slice){wanted, answer.length});
    free(in);
    free(wanted);
    return distance;
}

/* The occurrence of `answer` that starts nearest to `at`, if one does within `reach`. */
static const char *find_nearest(Slice context, Slice answer, size_t at, size_t reach) {
    size_t end = (size_t)min64((int64_t)(at + answer.length), (int64_t)context.length);
    size_t gap = distance_backward(slice_between(context, 0, end), answer);
    size_t back = gap == SIZE_MAX ? gap : at + answer.length - end + gap;
    size_t ahead = distance_forward(slice_between(context, at, context.length), answer);
    if (back <= ahead)
        return back <= reach ? context.bytes + at - back : NULL;
    return ahead <= reach ? context.bytes + at + ahead : NULL;
}

/* Returns the start of `text` if that differs from `answer` only in which white-space characters it
 * uses. Otherwise the result's `bytes` are NULL. */
static Slice match_any_spaces(Slice text, Slice answer) {
    Slice rest = text;
    while (answer.length > 0 && rest.length > 0) {
        int32_t wanted = slice_take(&answer), got = slice_take(&rest);
        if (got != wanted && !(is_white_space(got) && is_white_space(wanted)))
            return (Slice){0};
    }
    return answer.length > 0 ? (Slice){0}
                             : slice_trim(slice_between(text, 0, text.length - rest.length));
}

/* Finds the first answer in the context, without the white space around it. The result's `bytes`
 * are NULL if it is not there. */
static Slice place_answer(RecordBuilder *builder, const Sample *sample) {
    Slice context = sample->second, given = list_first(sample->answers), answer = slice_trim(given);
    if (sample->answer_start < 0) {
        const char *first = memmem(context.bytes, context.length, answer.bytes, answer.length);
        if (first)
            tally_id(&builder->tally, TALLY_NO_OFFSET, sample->id);
        return (Slice){first, answer.length};
    }
    size_t drift, at = find_code_point(context, sample->answer_start, &drift);
    if (given.length <= context.length - at &&
        slice_equal(slice_between(context, at, at + given.length), given))
        return (Slice){context.bytes + at + (answer.bytes - given.bytes), answer.length};
    bool beyond_end = sample->answer_start > (int64_t)(context.length + drift + NEAR_BYTES);
    Slice near = match_any_spaces(slice_between(context, at, context.length), given);
    if (!near.bytes && !beyond_end)
        near = (Slice){find_nearest(context, answer, at, drift + NEAR_BYTES), answer.length};
    if (near.bytes)
        tally_id(&builder->tally, TALLY_REPAIRED, sample->id);
    return near;
}

/* Labels the tokens that cover bytes [begin, end) of the context. If the window lacks any part of
 * them, its label stays at position 0, which means "no answer in this window". */
static void point_at_answer(TokenRun window, size_t begin, size_t end, Record *record) {
    const Token *tokens = window.tokens;
    if (window.count == 0 || tokens[0].begin > begin || tokens[window.count - 1].end < end)
        return;
    int64_t first = 0, last = window.count - 1;
    while (first + 1 < window.count && tokens[first + 1].begin <= begin)
        first++;
    while (last > 0 && tokens[last - 1].end >= end)
        last--;
    /* `first` passes `last` when the answer is one character that takes several tokens. */
    record->example.start = record->context_start + (int32_t)min64(first, last);
    record->example.end = record->context_start + (int32_t)max64(first, last);
}

/* A place in the context. */
typedef struct {
    size_t bytes;
    int64_t code_points;
} TextPlace;

/* Keeps the part of the context that the window covers, to quote predictions from. */
static void keep_text(RecordBuilder *builder, TokenRun window, Record *record) {
    uint32_t begin = record->continues ? UINT32_MAX : 0, end = 0;
    for (int64_t i = 0; i < window.count; i++) {
        begin = (uint32_t)min64(begin, window.tokens[i].begin);
        end = (uint32_t)max64(end, window.tokens[i].end);
    }
    arrsetlen(builder->offsets, (size_t)window.count);
    for (int64_t i = 0; i < window.count; i++)
        builder->offsets[i] =
            (Offsets){window.tokens[i].begin - begin, window.tokens[i].end - begin};
    record->has_text = true;
    record->offsets = builder->offsets;
    record->text = slice_between(builder->second_text, begin, end);
}

/* Moves `place` on from the start of the window before to that of this one, and records it. */
static void keep_text_start(RecordBuilder *builder, TextPlace *place, Record *record) {
    const Slice context = builder->second_text;
    const size_t begin = (size_t)(record->text.bytes - context.bytes);
    if (begin < place->bytes)
        *place = (TextPlace){0};
    place->code_points += slice_code_points(slice_between(context, place->bytes, begin));
    place->bytes = begin;
    arrsetlen(builder->text, 0);
    number_append(&builder->text, (double)place->code_points);
    list_close_item(&builder->text);
    record->answers = buffer_slice(builder->text);
}

bool window_text_start(const Record *window, int64_t *start) {
    double number = 0;
    const bool known =
        window->has_text &&
        (!window->continues || (slice_to_number(list_first(window->answers), &number) &&
                                number >= 0 && number <= UINT32_MAX));
    *start = known ? (int64_t)number : 0;
    return known;
}

void windows_encode(RecordBuilder *builder, const Sample *sample) {
    const DataOptions *options = &builder->spec->options;
    bool training = builder->split == SPLIT_TRAIN;
    Slice answer = {0};
    if (sample->answers.length > 0) {
        answer = place_answer(builder, sample);
        if (!answer.bytes)
            tally_id(&builder->tally, training ? TALLY_SKIPPED_ANSWER : TALLY_UNPLACED_ANSWER,
                     sample->id);
        if (!answer.bytes && training)
            return;
    }
    if (builder->second_text.bytes != sample->second.bytes) {
        builder->second_text = sample->second;
        builder_tokenize(builder, builder->second_text, &builder->second);
    }
    builder_tokenize(builder, slice_trim_left(sample->first), &builder->first);

    TokenRun question = {builder->first, arrlen(builder->first)};
    int64_t context_count = arrlen(builder->second), overlap = max64(options->doc_stride, 0);
    int64_t room = builder_room(builder, options->max_seq_length, true);
    if (question.count + context_count > room && question.count + overlap >= room) {
        question.count = max64((room - overlap) / 2, room - context_count);
        tally_id(&builder->tally, TALLY_CUT_QUESTION, sample->id);
    }
    room -= question.count;

    TextPlace place = {0};
    for (int64_t first = 0;; first += room - overlap) {
        TokenRun window = {first > 0 ? builder->second + first : builder->second,
                           min64(room, context_count - first)};
        Record record = {.id = sample->id, .continues = first > 0, .answered = sample->answered};
        record.context_start = builder_set_tokens(builder, question, &window, &record);
        record.context_length = (int32_t)window.count;
        if (answer.bytes) {
            size_t begin = (size_t)(answer.bytes - builder->second_text.bytes);
            point_at_answer(window, begin, begin + answer.length, &record);
        }
        if (!training)
            keep_text(builder, window, &record);
        if (!training && first == 0)
            record.answers = sample->answers;
        else if (!training)
            keep_text_start(builder, &place, &record);
        builder_add(builder, &record);
        if (first + window.count == context_count)
            break;
    }
}
