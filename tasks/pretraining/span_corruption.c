/* T5's pre-training objective, with the lengths of Hugging Face's run_t5_mlm_flax.py. */
#include <math.h>

#include "tasks/generation.h"
#include "tasks/pretraining/corpus.h"
#include "tasks/pretraining/picker.h"

/* At least one token is hidden, and one is kept if there are two. */
static int32_t hidden_count(const DataOptions *options, int32_t length) {
    return (int32_t)max64(min64(lrint(length * options->mlm_probability), length - 1), 1);
}

static int32_t corrupted_spans(const DataOptions *options, int32_t length) {
    int32_t hidden = hidden_count(options, length);
    double fewer = (double)min64(hidden, length - hidden);
    return (int32_t)max64(lrint(fewer / options->mean_noise_span_length), 1);
}

static Lengths corrupted_lengths(const DataOptions *options, int32_t length) {
    int32_t hidden = hidden_count(options, length), spans = corrupted_spans(options, length);
    return (Lengths){.source = length - hidden + spans + 1, .target = hidden + spans + 1};
}

static int32_t longest_uncorrupted(const DataOptions *options) {
    int32_t length = 1;
    while (corrupted_lengths(options, length + 1).source <= options->max_seq_length)
        length++;
    return length;
}

/* A run of tokens is split into random parts by picking among the gaps between them. */
static int32_t next_part(Picker *gaps) {
    int32_t length = gaps->left >= 0;
    while (gaps->left > 0 && !picker_next(gaps))
        length++;
    return length;
}

static int32_t *copy_part(int32_t *to, const int32_t **from, int32_t count) {
    memcpy(to, *from, (size_t)count * sizeof *to);
    *from += count;
    return to + count;
}

/* A sentinel replaces each hidden span, and the target spells out what each sentinel hides. */
static void corrupt_spans(const DataOptions *options, const SpecialIds *specials, uint64_t key,
                          int32_t *storage, Example *example) {
    int32_t hidden = hidden_count(options, example->length);
    int32_t spans = corrupted_spans(options, example->length);
    Lengths lengths = corrupted_lengths(options, example->length);
    Picker kept_gaps = {random_at(key, 0), example->length - hidden - 1, spans - 1};
    Picker hidden_gaps = {random_at(key, 1), hidden - 1, spans - 1};

    const int32_t *from = example->ids;
    int32_t *source = storage, *target = storage + lengths.source;
    *example = (Example){.length = lengths.source,
                         .ids = source,
                         .target_length = lengths.target,
                         .targets = target};
    for (int32_t span = 0; span < spans; span++) {
        source = copy_part(source, &from, next_part(&kept_gaps));
        *source++ = *target++ = specials->first_sentinel - span;
        target = copy_part(target, &from, next_part(&hidden_gaps));
    }
    *source = *target = specials->end;
}

static bool check_tokens(const DataSpec *spec, const SpecialIds *specials, int32_t length,
                         Error *error) {
    const int32_t size = spec->vocabulary_size, spans = corrupted_spans(&spec->options, length);
    if (specials->end < 0 || specials->end >= size || specials->first_sentinel >= size ||
        specials->first_sentinel < specials->sentinels - 1 || specials->sentinels < 1)
        return input_error(error,
                           "the tokenizer lacks the end token or the sentinels (<extra_id_0>, "
                           "...) that span_corruption needs");
    return spans <= specials->sentinels ||
           input_error(error,
                       "an example has %d spans, but the tokenizer has only %d sentinels; lower "
                       "max_seq_length or mlm_probability, or raise mean_noise_span_length",
                       spans, specials->sentinels);
}

static const Noise CORRUPTION = {longest_uncorrupted, corrupted_lengths, check_tokens,
                                 corrupt_spans};

/* Labels that come with the user's own ids may need more room, which max_target_length gives. */
static int32_t longest_target(const DataOptions *options, Split split) {
    return (int32_t)max64(corrupted_lengths(options, longest_uncorrupted(options)).target,
                          options->max_target_length);
}

extern const Task SEQ2SEQ_TASK;

const Task SPAN_CORRUPTION_TASK = {
    .data = {.name = "span_corruption",
             .features = FEATURE_CORPUS | FEATURE_NOISE_SPANS | FEATURE_TEXT_COLUMNS |
                         FEATURE_DECODER | FEATURE_CROSS_ENTROPY,
             .default_length = 512,
             .resolve_options = corpus_resolve_options,
             .longest_target = longest_target,
             .columns = &CORPUS_COLUMNS,
             .encode = corpus_encode,
             .ids = &TARGET_IDS,
             .noise = &CORRUPTION,
             .is_well_formed = generation_is_well_formed},
    .encoder_decoder = true,
    .class_ending = "ForConditionalGeneration",
    .recognize = corpus_recognize,
    .scoring = {.output = OUTPUT_NOTHING},
    .predicts_as = &SEQ2SEQ_TASK,
    .pipeline_tag = "text2text-generation",
};
