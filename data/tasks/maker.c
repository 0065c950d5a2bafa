#include "data/tasks/maker.h"

#include "base/containers.h"
#include "data/noise.h"

static const Vocabulary *vocabulary_of(const Maker *maker) {
    return tokenizer_vocabulary(maker->spec->tokenizer);
}

void maker_tokenize(const Maker *maker, Slice text, Token **tokens) {
    arrsetlen(*tokens, 0);
    tokenizer_encode(maker->spec->tokenizer, text.bytes, text.length, tokens);
}

int64_t maker_room(const Maker *maker, int64_t length, bool pair) {
    const Vocabulary *vocabulary = vocabulary_of(maker);
    return length - vocabulary->before.count - (pair ? vocabulary->between.count : 0) -
           vocabulary->after.count;
}

static void put_specials(int32_t **ids, const SpecialRun *run) {
    for (int32_t i = 0; i < run->count; i++)
        arrput(*ids, run->ids[i]);
}

static void put_tokens(int32_t **ids, TokenRun run) {
    int32_t *to = arraddnptr(*ids, (size_t)run.count);
    for (int64_t i = 0; i < run.count; i++)
        to[i] = run.tokens[i].id;
}

/* Returns where `b` starts. */
static int32_t frame(const Vocabulary *vocabulary, TokenRun a, const TokenRun *b, int32_t **ids) {
    arrsetlen(*ids, 0);
    put_specials(ids, &vocabulary->before);
    put_tokens(ids, a);
    if (b)
        put_specials(ids, &vocabulary->between);
    int32_t second = (int32_t)arrlen(*ids);
    if (b)
        put_tokens(ids, *b);
    put_specials(ids, &vocabulary->after);
    if (arrlen(*ids) == 0) /* no text and no special tokens, but a model needs some input */
        arrput(*ids, (int32_t)max64(vocabulary->padding, 0));
    return second;
}

void maker_frame(Maker *maker, TokenRun a, const TokenRun *b, Record *record) {
    const Vocabulary *vocabulary = vocabulary_of(maker);
    int32_t second = frame(vocabulary, a, b, &maker->ids);
    int32_t length = (int32_t)arrlen(maker->ids);
    record->example = (Example){.length = length, .ids = maker->ids};
    if (b && spec_is_extractive(maker->spec)) {
        record->context_start = second;
        record->context_length = (int32_t)b->count;
    }
    if (b && vocabulary->second_type != 0 && maker->spec->type_count > 1) {
        arrsetlen(maker->types, (size_t)length);
        memset(maker->types, 0, (size_t)second);
        memset(maker->types + second, vocabulary->second_type, (size_t)(length - second));
        record->example.types = maker->types;
    }
}

static TokenRun cut_to(Maker *maker, const Token *tokens, int64_t room, TallyKind kind,
                       const Sample *sample) {
    if (arrlen(tokens) > room && maker->spec->task == TASK_QA)
        tally_id(&maker->tally, kind, sample->id);
    else if (arrlen(tokens) > room)
        tally_line(&maker->tally, kind, sample->line);
    return (TokenRun){tokens, min64(arrlen(tokens), room)};
}

static void set_source(Maker *maker, Slice text, int64_t length, const Sample *sample,
                       Record *record) {
    maker_tokenize(maker, text, &maker->first);
    int64_t room = maker_room(maker, length, false);
    maker_frame(maker, cut_to(maker, maker->first, room, TALLY_CUT_SOURCE, sample), NULL, record);
}

/* The longer text gives way first; when both must, they share the room. */
static void set_source_pair(Maker *maker, const Sample *sample, Record *record) {
    maker_tokenize(maker, sample->first, &maker->first);
    maker_tokenize(maker, sample->second, &maker->second);
    TokenRun a = {maker->first, arrlen(maker->first)};
    TokenRun b = {maker->second, arrlen(maker->second)};
    int64_t room = maker_room(maker, maker->spec->options.max_seq_length, true);
    if (a.count + b.count > room) {
        TokenRun *shorter = a.count > b.count ? &b : &a, *longer = a.count > b.count ? &a : &b;
        shorter->count = min64(shorter->count, room / 2);
        longer->count = room - shorter->count;
        tally_line(&maker->tally, TALLY_CUT_SOURCE, sample->line);
    }
    maker_frame(maker, a, &b, record);
}

static void set_target(Maker *maker, const Sample *sample, Record *record) {
    const Vocabulary *vocabulary = vocabulary_of(maker);
    maker_tokenize(maker, list_first(sample->answers), &maker->second);
    int64_t room = maker_room(maker, spec_longest(maker->spec, maker->split).target, false);
    TokenRun target = cut_to(maker, maker->second, max64(room, 0), TALLY_CUT_TARGET, sample);
    for (int64_t i = 0; i < target.count; i++)
        if (target.tokens[i].id == vocabulary->unknown) {
            tally_id(&maker->tally, TALLY_UNKNOWN_TARGET, sample->id);
            break;
        }
    frame(vocabulary, target, NULL, &maker->targets);
    record->example.targets = maker->targets;
    record->example.target_length = (int32_t)arrlen(maker->targets);
}

static void set_text_to_text(Maker *maker, const Sample *sample, Record *record) {
    const DataOptions *options = &maker->spec->options;
    arrsetlen(maker->text, 0);
    if (options->source_prefix)
        buffer_append(&maker->text, slice_of(options->source_prefix));
    if (maker->spec->task == TASK_QA) {
        buffer_append(&maker->text, slice_of("question: "));
        buffer_append(&maker->text, slice_trim_left(sample->first));
        buffer_append(&maker->text, slice_of(" context: "));
        buffer_append(&maker->text, slice_trim_left(sample->second));
    } else {
        buffer_append(&maker->text, sample->first);
    }
    set_source(maker, buffer_slice(maker->text), options->max_seq_length, sample, record);
    if (sample->answered)
        set_target(maker, sample, record);
    record->has_text = maker->split != SPLIT_TRAIN;
    if (record->has_text)
        record->answers = sample->answers;
}

/* Lines that will be joined into blocks are never cut. */
static int64_t longest_line(const DataSpec *spec) {
    if (!spec->options.line_by_line)
        return INT32_MAX;
    return spec->task == TASK_MLM ? spec->options.max_seq_length
                                  : longest_uncorrupted(&spec->options);
}

void make_records(Maker *maker, const Sample *sample) {
    const DataSpec *spec = maker->spec;
    if (spec_is_extractive(spec)) {
        make_windows(maker, sample);
        return;
    }
    Record record = {.id = sample->id, .answered = sample->answered};
    if (task_is_pretraining(spec->task)) {
        set_source(maker, sample->first, longest_line(spec), sample, &record);
    } else if (spec->task == TASK_CLASSIFICATION) {
        if (sample->second.bytes)
            set_source_pair(maker, sample, &record);
        else
            set_source(maker, sample->first, spec->options.max_seq_length, sample, &record);
        record.answers = sample->answers;
    } else {
        set_text_to_text(maker, sample, &record);
    }
    record_pack(&record, &maker->records);
}

void maker_free(Maker *maker) {
    arrfree(maker->records);
    arrfree(maker->first);
    arrfree(maker->second);
    arrfree(maker->ids);
    arrfree(maker->targets);
    arrfree(maker->types);
    arrfree(maker->offsets);
    arrfree(maker->text);
}
