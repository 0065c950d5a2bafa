/* Extractive qa: a question beside each of the overlapping windows on its context. */
#include "base/containers.h"
#include "data/tasks/maker.h"

/* How far an answer may lie from its offset, beyond the drift that miscounting explains. */
enum { NEAR_BYTES = 64 };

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

/* The same from the other end. Only memmem is linear on repetitive text, and it goes one way. */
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

/* The start of `text`, if it is `answer` but for the kinds of white space; else NULL. */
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

/* The first answer's place in the context, without the white space around it; NULL if not found. */
static Slice place_answer(Maker *maker, const Sample *sample) {
    Slice context = sample->second, given = list_first(sample->answers), answer = slice_trim(given);
    if (sample->answer_start < 0) {
        const char *first = memmem(context.bytes, context.length, answer.bytes, answer.length);
        if (first)
            tally_id(&maker->tally, TALLY_NO_OFFSET, sample->id);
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
        tally_id(&maker->tally, TALLY_REPAIRED, sample->id);
    return near;
}

/* A window that lacks part of the answer keeps pointing at its first token. */
static void point_at_answer(TokenRun window, size_t begin, size_t end, Record *record) {
    const Token *tokens = window.tokens;
    if (window.count == 0 || tokens[0].begin > begin || tokens[window.count - 1].end < end)
        return;
    int64_t first = 0, last = window.count - 1;
    while (first + 1 < window.count && tokens[first + 1].begin <= begin)
        first++;
    while (last > 0 && tokens[last - 1].end >= end)
        last--;
    /* They cross when the answer is one character that takes several tokens. */
    record->example.start = record->context_start + (int32_t)min64(first, last);
    record->example.end = record->context_start + (int32_t)max64(first, last);
}

/* Keeps the part of the context that the window covers, to quote predictions from. */
static void keep_text(Maker *maker, TokenRun window, Record *record) {
    uint32_t begin = window.count > 0 ? UINT32_MAX : 0, end = 0;
    for (int64_t i = 0; i < window.count; i++) {
        begin = (uint32_t)min64(begin, window.tokens[i].begin);
        end = (uint32_t)max64(end, window.tokens[i].end);
    }
    arrsetlen(maker->offsets, (size_t)window.count);
    for (int64_t i = 0; i < window.count; i++)
        maker->offsets[i] = (Offsets){window.tokens[i].begin - begin, window.tokens[i].end - begin};
    record->has_text = true;
    record->offsets = maker->offsets;
    record->text = slice_between(maker->context, begin, end);
}

void make_windows(Maker *maker, const Sample *sample) {
    const DataOptions *options = &maker->spec->options;
    bool training = maker->split == SPLIT_TRAIN;
    Slice answer = {0};
    if (sample->answers.length > 0) {
        answer = place_answer(maker, sample);
        if (!answer.bytes)
            tally_id(&maker->tally, training ? TALLY_SKIPPED_ANSWER : TALLY_UNPLACED_ANSWER,
                     sample->id);
        if (!answer.bytes && training)
            return;
    }
    if (maker->context.bytes != sample->second.bytes) {
        maker->context = sample->second;
        maker_tokenize(maker, maker->context, &maker->second);
    }
    maker_tokenize(maker, slice_trim_left(sample->first), &maker->first);

    TokenRun question = {maker->first, arrlen(maker->first)};
    int64_t context_count = arrlen(maker->second), overlap = max64(options->doc_stride, 0);
    int64_t room = maker_room(maker, options->max_seq_length, true);
    if (question.count + context_count > room && question.count + overlap >= room) {
        question.count = max64((room - overlap) / 2, room - context_count);
        tally_id(&maker->tally, TALLY_CUT_QUESTION, sample->id);
    }
    room -= question.count;

    for (int64_t first = 0;; first += room - overlap) {
        TokenRun window = {first > 0 ? maker->second + first : maker->second,
                           min64(room, context_count - first)};
        Record record = {.id = sample->id, .continues = first > 0, .answered = sample->answered};
        maker_frame(maker, question, &window, &record);
        if (answer.bytes) {
            size_t begin = (size_t)(answer.bytes - maker->context.bytes);
            point_at_answer(window, begin, begin + answer.length, &record);
        }
        if (!training)
            keep_text(maker, window, &record);
        if (!training && first == 0)
            record.answers = sample->answers;
        record_pack(&record, &maker->records);
        if (first + window.count == context_count)
            break;
    }
}
