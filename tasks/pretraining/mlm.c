/* Masked language modelling, as in Hugging Face's run_mlm.py. */
#include "tasks/pretraining/mlm.h"

#include <math.h>

#include "base/containers.h"
#include "data/samples/own_ids.h"
#include "tasks/pretraining/corpus.h"
#include "tasks/pretraining/picker.h"

static bool can_mask(const SpecialIds *specials, int32_t id) {
    return id != specials->first && id != specials->last && id != specials->padding;
}

static int32_t most_masked(const DataOptions *options, int32_t length) {
    return (int32_t)ceil(options->mlm_probability * length);
}

/* Rounding at random keeps the rate exact on average, and the count within a known bound. */
static int64_t masked_count(const DataOptions *options, int64_t candidates, uint64_t bits) {
    double expected = options->mlm_probability * (double)candidates;
    return max64((int64_t)expected + (random_unit(bits) < expected - floor(expected)), 1);
}

/* As in BERT, 80% of the chosen tokens become the mask, 10% become a random token, and 10% stay. */
static void mask_tokens(const DataOptions *options, const SpecialIds *specials, uint64_t key,
                        int32_t *storage, Example *example) {
    int32_t length = example->length, count = 0;
    int32_t *ids = storage, *targets = ids + length, *masked = targets + length;
    Picker picker = {.key = random_at(key, 0)};
    for (int32_t i = 0; i < length; i++) {
        ids[i] = example->ids[i];
        picker.left += can_mask(specials, ids[i]);
    }
    picker.wanted = masked_count(options, picker.left, random_at(key, 1));

    for (int32_t i = 0; i < length; i++) {
        if (!can_mask(specials, ids[i]) || !picker_next(&picker))
            continue;
        masked[count] = i;
        targets[count++] = ids[i];
        uint64_t bits = random_at(random_at(key, 2), (uint64_t)i);
        double draw = random_unit(bits);
        if (draw < 0.8)
            ids[i] = specials->mask;
        else if (draw < 0.9)
            ids[i] = (int32_t)random_below(random_mix(bits), specials->size);
    }
    example->ids = ids;
    example->targets = targets;
    example->masked = masked;
    example->target_length = count;
}

static int32_t longest_text(const DataOptions *options) {
    return (int32_t)options->max_seq_length;
}

static Lengths masked_lengths(const DataOptions *options, int32_t length) {
    return (Lengths){length, most_masked(options, length)};
}

static bool check_tokens(const DataSpec *spec, const SpecialIds *specials, int32_t length,
                         Error *error) {
    return (specials->mask >= 0 && specials->mask < spec->vocabulary_size) ||
           input_error(error, "the tokenizer has no mask token, which mlm needs");
}

static const Noise MASKING = {longest_text, masked_lengths, check_tokens, mask_tokens};

/* Labels that come with the user's own ids may need more room, which max_target_length gives. */
int32_t mlm_longest_target(const DataOptions *options, Split split) {
    return (int32_t)max64(most_masked(options, longest_text(options)), options->max_target_length);
}

static bool read_masked_ids(IdReader *reader, Record *record, Error *error) {
    Example *example = &record->example;
    record->answered = row_get(&reader->table->row, "labels");
    if (!record->answered)
        return true;
    if (!own_ids_read_per_token(reader, "labels", reader->spec->vocabulary_size, true, error))
        return false;
    arrsetlen(reader->targets, 0);
    arrsetlen(reader->masked, 0);
    for (int32_t i = 0; i < example->length; i++) {
        if (reader->numbers[i] == IGNORED_LABEL)
            continue;
        arrput(reader->targets, reader->numbers[i]);
        arrput(reader->masked, i);
    }
    example->masked = arrlen(reader->masked) > 0 ? reader->masked : NULL;
    return own_ids_set_targets(reader, example, error);
}

static void print_masked_ids(JsonWriter *out, const Dataset *dataset, const Record *record) {
    const Example *example = &record->example;
    json_begin_array(out, "labels");
    for (int32_t i = 0, next = 0; i < example->length; i++) {
        bool masked = next < example->target_length && example->masked[next] == i;
        json_put_int(out, NULL, masked ? example->targets[next++] : IGNORED_LABEL);
    }
    json_end(out);
}

static const IdFormat MASKED_IDS = {"\"labels\"", read_masked_ids, print_masked_ids};

static bool is_well_formed(const Record *record) {
    return !record->continues && (record->example.masked || record->example.target_length == 0);
}

static bool check_model(const ModelFolder *folder, Error *error) {
    return MASKED_LM_HEAD.check(&folder->architecture, error);
}

static bool claims_model(const ModelFolder *folder) {
    const char *name = folder->class_name ? folder->class_name : "";
    return strstr(name, "ForMaskedLM") || strstr(name, "ForPreTraining");
}

int32_t mlm_top_k(const DataSpec *spec) {
    enum { USUAL_TOP_K = 5 };
    return (int32_t)min64(spec->options.top_k ? spec->options.top_k : USUAL_TOP_K,
                          spec->vocabulary_size);
}

void mlm_shape_head(const DataSpec *spec, Architecture *architecture, ModelOptions *options) {
    options->top_k = spec->predicts ? mlm_top_k(spec) : 0;
}

static Evidence recognize(const TaskClues *clues) {
    if (clues->holds_ids && json_is(row_get(clues->row, "labels"), JSON_ARRAY))
        return EVIDENCE_COLUMNS;
    return corpus_recognize(clues);
}

static void add_output(Predictions *predictions, int64_t index, const ExampleOutput *output) {
    Example example;
    dataset_example(predictions->dataset, index, 0, predictions->storage, &example);
    for (int32_t i = 0; i < example.target_length; i++)
        predictions->right_tokens += output->ids[i] == example.targets[i];
    predictions->tokens += example.target_length;
}

static void score(const Predictions *predictions, Metrics *metrics) {
    if (predictions->tokens > 0)
        metrics_add(metrics, "accuracy",
                    (double)predictions->right_tokens / (double)predictions->tokens);
}

/* The masked positions are spread evenly. */
static void synthesize(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example) {
    example->target_length = (int32_t)min64(example->target_length, example->length);
    for (int64_t i = 0; i < example->target_length; i++)
        scratch[i] = (int32_t)(i * example->length / example->target_length);
    example->masked = scratch;
}

const Task MLM_TASK = {
    .data = {.name = "mlm",
             .features =
                 FEATURE_CORPUS | FEATURE_MASKS | FEATURE_TEXT_COLUMNS | FEATURE_CROSS_ENTROPY,
             .default_length = MLM_DEFAULT_LENGTH,
             .resolve_options = corpus_resolve_options,
             .longest_target = mlm_longest_target,
             .columns = &CORPUS_COLUMNS,
             .encode = corpus_encode,
             .ids = &MASKED_IDS,
             .noise = &MASKING,
             .is_well_formed = is_well_formed},
    .instead = "span_corruption",
    .check_model = check_model,
    .head = &MASKED_LM_HEAD,
    .class_ending = "ForMaskedLM",
    .shape_head = mlm_shape_head,
    .recognize = recognize,
    .claims_model = claims_model,
    .scoring = {.output = OUTPUT_TARGET_IDS,
                .has_perplexity = true,
                .add = add_output,
                .score = score},
    .predicts_as = &FILL_MASK_TASK,
    .pipeline_tag = "fill-mask",
    .synthesize = synthesize,
};
