/* The keys of text generation. Where one is not given, the model's own setting holds. */
#include "config/keys/row.h"

static const KeyRange PENALTY = {1, FLT_MAX, "a number, 1 or more", false};

/* Without num_beams the model decides, and run/generation.c makes this note. */
static const char *has_beams(const Config *config) {
    return unless(config->num_beams != 1, "there is only one beam");
}

/* clang-format off */
const ConfigKey generation_keys[] = {
    SET("generation_config", generation_config, FREE, RUN | PLAN | PREDICT,
        "a generation_config.json, or its folder, to use and save in place of the model's", PATH,
        FOR_TASKS(GENERATION)),
    SET("num_beams generation_num_beams", num_beams, FREE, EVAL | PLAN | PREDICT,
        "beams in generation (the model's, else 1)", RANGE(COUNT), FOR_TASKS(GENERATION),
        REMEMBERED),
    SET("generation_max_length", generation_max_length, FREE, EVAL | PLAN | PREDICT,
        "the longest output, with the decoder's start token (val_max_target_length)",
        RANGE(COUNT),
        FOR_TASKS(GENERATION), REMEMBERED),
    SET("max_new_tokens", max_new_tokens, FREE, EVAL | PLAN | PREDICT,
        "the same, without the start token", RANGE(COUNT), FOR_TASKS(GENERATION), REMEMBERED),
    SET("min_length", min_length, FREE, EVAL | PREDICT,
        "the fewest tokens before the end token, with the start token (the model's, else 0)",
        RANGE(NATURAL), FOR_TASKS(GENERATION), REMEMBERED),
    SET("min_new_tokens", min_new_tokens, FREE, EVAL | PREDICT,
        "the same, without the start token", RANGE(NATURAL), FOR_TASKS(GENERATION), REMEMBERED),
    SET("no_repeat_ngram_size", no_repeat_ngram_size, FREE, EVAL | PREDICT,
        "no run of this many tokens may come twice (the model's, else 0 for no limit)",
        RANGE(NATURAL), FOR_TASKS(GENERATION), REMEMBERED),
    SET("repetition_penalty", repetition_penalty, FREE, EVAL | PREDICT,
        "lowers the score of each token that the output already has (the model's, else 1)",
        RANGE(PENALTY), FOR_TASKS(GENERATION), REMEMBERED),
    SET("length_penalty", length_penalty, FREE, EVAL | PREDICT,
        "a beam's score is divided by its length to this power (the model's, else 1)", RANGE(ANY),
        FOR_TASKS(GENERATION), WHEN(has_beams), REMEMBERED),
    SET("early_stopping", early_stopping, FREE, EVAL | PREDICT,
        "whether beam search stops as soon as it has num_beams outputs (the model's, else false)",
        CHOICES({"true", STOP_AT_ONCE}, {"false", STOP_WHEN_UNLIKELY}, {"never",
        STOP_WHEN_CERTAIN}),
        FOR_TASKS(GENERATION), WHEN(has_beams), REMEMBERED),
    SET("rouge_tokenizer", data.rouge_tokenizer, FREE, EVAL,
        "what ROUGE takes for a word (ascii)", FOR_TASKS(TARGET_TEXT),
        CHOICES({"ascii", ROUGE_ASCII}, {"unicode", ROUGE_UNICODE})),
    {0},
};
/* clang-format on */
