/* What a masked language model predicts: the likeliest tokens for each mask that a text holds, as
 * in the fill-mask pipeline of transformers. */
#include <math.h>

#include "base/containers.h"
#include "data/samples/own_ids.h"
#include "tasks/pretraining/corpus.h"
#include "tasks/pretraining/mlm.h"

static int32_t mask_id(const DataSpec *spec) {
    return spec->tokenizer ? tokenizer_vocabulary(spec->tokenizer)->mask : -1;
}

/* The head wants a label for each mask. Any will do, as nobody reads the loss. */
static void add_window(RecordBuilder *builder, const Sample *sample, TokenRun window,
                       int32_t *masks, bool continues) {
    const int32_t before = tokenizer_vocabulary(builder->spec->tokenizer)->before.count;
    Record record = {.id = sample->id, .continues = continues, .answered = true};
    builder_set_tokens(builder, window, NULL, &record);
    arrsetlen(builder->targets, 0);
    for (int64_t i = 0; i < arrlen(masks); i++) {
        masks[i] += before;
        arrput(builder->targets, 0);
    }
    record.example.target_length = (int32_t)arrlen(masks);
    record.example.targets = builder->targets;
    record.example.masked = masks;
    builder_add(builder, &record);
}

/* Every mask gets an answer. A text that is too long is read in windows, each centred on the first
 * mask that is left, and one with more masks than the head has room for is read several times. */
static void encode(RecordBuilder *builder, const Sample *sample) {
    const DataSpec *spec = builder->spec;
    builder_tokenize(builder, sample->first, &builder->first);
    const Token *tokens = builder->first;
    const int64_t count = arrlen(tokens), most_masks = spec_longest(spec, SPLIT_TEST).target;
    const int64_t size = min64(builder_room(builder, spec->options.max_seq_length, false), count);
    int32_t *masks = NULL; /* their positions in the window */
    bool continues = false;
    for (int64_t at = 0; at < count;) {
        if (tokens[at].id != mask_id(spec)) {
            at++;
            continue;
        }
        const int64_t first = min64(max64(at - size / 2, 0), count - size);
        /* A mask near the window's end would lack the words after it, so it waits for its own. */
        const int64_t end = first + size == count ? count : max64(first + size * 3 / 4, at + 1);
        arrsetlen(masks, 0);
        for (; at < end && arrlen(masks) < most_masks; at++)
            if (tokens[at].id == mask_id(spec))
                arrput(masks, (int32_t)(at - first));
        add_window(builder, sample, (TokenRun){tokens + first, size}, masks, continues);
        continues = true;
    }
    if (!continues) /* With no mask there is nothing to compute, but the row still gets a line. */
        add_window(builder, sample, (TokenRun){0}, NULL, false);
    arrfree(masks);
}

static bool find_masks_in_ids(IdReader *reader, Record *record, Error *error) {
    Example *example = &record->example;
    arrsetlen(reader->targets, 0);
    arrsetlen(reader->masked, 0);
    for (int32_t i = 0; i < example->length; i++) {
        if (example->ids[i] != mask_id(reader->spec))
            continue;
        arrput(reader->targets, 0);
        arrput(reader->masked, i);
    }
    example->masked = reader->masked;
    record->answered = true;
    return own_ids_set_targets(reader, example, error);
}

static bool is_well_formed(const Record *record) {
    return record->example.masked || record->example.target_length == 0;
}

static bool check_tokenizer(Dataset *dataset, const Dataset *leader, Error *error) {
    dataset->info.has_answers = false;
    return mask_id(&dataset->spec) >= 0 ||
           input_error(error, "the model has no tokenizer with a mask token, which mlm needs");
}

/* A Prediction's detail is an stb_ds array of these, top_k for each mask. */
typedef struct {
    int32_t id;
    float log_probability;
} Guess;

static void add_output(Predictions *predictions, int64_t index, const ExampleOutput *output) {
    Prediction *prediction = predictions_row_for(predictions, index);
    Guess *guesses = prediction->detail;
    for (int64_t i = 0; i < output->count * output->stride; i++)
        arrput(guesses, ((Guess){output->likeliest[i], output->log_probs[i]}));
    prediction->detail = guesses;
}

static void free_guesses(void *detail) {
    Guess *guesses = detail;
    arrfree(guesses);
}

static void put_fields(JsonWriter *out, const Dataset *dataset, const Prediction *prediction) {
    const Guess *guesses = prediction->detail;
    const int64_t each = mlm_top_k(&dataset->spec);
    json_begin_array(out, "masks");
    for (int64_t first = 0; first < arrlen(guesses); first += each) {
        json_begin_array(out, NULL);
        for (const Guess *guess = guesses + first; guess < guesses + first + each; guess++) {
            char *text = tokenizer_decode_token(dataset->spec.tokenizer, guess->id);
            json_begin_object(out, NULL);
            json_put_int(out, "token", guess->id);
            json_put_string(out, "token_str", text);
            json_put_double(out, "score", exp((double)guess->log_probability));
            json_end(out);
            free(text);
        }
        json_end(out);
    }
    json_end(out);
}

const Task FILL_MASK_TASK = {
    .data = {.name = "fill_mask",
             .features = FEATURE_TEXT_COLUMNS | FEATURE_MASKS,
             .default_length = MLM_DEFAULT_LENGTH,
             .resolve_options = corpus_resolve_options,
             .longest_target = mlm_longest_target,
             .table_flags = TABLE_PREFER_PLAIN,
             .columns = &CORPUS_COLUMNS,
             .encode = encode,
             .ids = &(const IdFormat){.read_answer = find_masks_in_ids},
             .is_well_formed = is_well_formed,
             .open = check_tokenizer},
    .head = &MASKED_LM_HEAD,
    .class_ending = "ForMaskedLM",
    .shape_head = mlm_shape_head,
    .scoring = {.output = OUTPUT_TARGET_IDS,
                .add = add_output,
                .fields = FIELD_NAMES("masks"),
                .put_fields = put_fields,
                .free_detail = free_guesses},
};
