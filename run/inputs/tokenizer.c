#include "run/inputs/tokenizer.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"

/* Added tokens make the word table grow. Any other large difference in size suggests a tokenizer
 * of another model, whose ids would mean other words. */
static bool check_size(const Config *config, const ModelFolder *folder, const char *path,
                       const Vocabulary *vocabulary, Error *error) {
    enum { MOST_SPARE_ROWS = 1024 }; /* tables are padded to a round size */
    const int32_t rows = folder->architecture.vocabulary;
    const bool is_foreign = folder->path && strcmp(path, folder->path) != 0 &&
                            !(folder->adapter && path == folder->adapter->path);
    if (!config->ignore_mismatched_sizes &&
        (vocabulary->base_size > rows || (is_foreign && vocabulary->size < rows - MOST_SPARE_ROWS)))
        return input_error(error,
                           "%s has %d tokens, but %s has a vocab_size of %d; give the model's own "
                           "tokenizer as tokenizer_name, or set ignore_mismatched_sizes",
                           path, vocabulary->size, folder->config_path, rows);
    if (vocabulary->size > rows)
        log_note("the word table grows from %d to %d rows, to fit the tokens of %s", rows,
                 vocabulary->size, path);
    return true;
}

/* With another end token than the model's, generation would never stop. */
static bool check_end_token(const ModelFolder *folder, const char *path,
                            const Vocabulary *vocabulary, Error *error) {
    const SpecialRun *after = &vocabulary->after;
    const int32_t end = after->count ? after->ids[after->count - 1] : -1;
    if (!is_encoder_decoder(&folder->architecture) || end < 0 || end == folder->architecture.end_id)
        return true;
    return input_error(error,
                       "%s ends a text with token %d, but %s has an eos_token_id of %d; give the "
                       "model's own tokenizer as tokenizer_name, or correct eos_token_id",
                       path, end, folder->config_path, folder->architecture.end_id);
}

/* With either, run_qa.py puts the context first or takes its windows from the end. */
static bool check_sides(const DataSpec *spec, const char *path, const Vocabulary *vocabulary,
                        Error *error) {
    if (!(spec->task->features & FEATURE_ANSWER_SPANS) ||
        (!vocabulary->truncates_left && !vocabulary->pads_left))
        return true;
    return input_error(error,
                       "%s has a %s of \"left\", which the task %s does not support; set it to "
                       "\"right\" in tokenizer_config.json",
                       path, vocabulary->pads_left ? "padding_side" : "truncation_side",
                       spec->task->name);
}

static bool apply_model_max_length(const Config *config, DataSpec *spec, const char *path,
                                   int64_t limit, Error *error) {
    if (spec->encoder_decoder || limit == 0 || spec->options.max_seq_length <= limit)
        return true;
    if (config->data.max_seq_length) {
        log_warning("max_seq_length is %" PRId64
                    ", above the model_max_length of %s; Hugging Face's "
                    "scripts would cut texts at %" PRId64 " instead",
                    spec->options.max_seq_length, path, limit);
        return true;
    }
    log_note("max_seq_length is %" PRId64 ", the model_max_length of %s", limit, path);
    spec->options.max_seq_length = limit;
    spec->options.doc_stride = config->data.doc_stride; /* its default follows the length */
    return spec_resolve(spec, error) ||
           error_within(error, "with the model_max_length of %s", path);
}

bool tokenizer_open_for_run(const Config *config, const ModelFolder *folder, DataSpec *spec,
                            Tokenizer **tokenizer, Error *error) {
    const char *path = config->tokenizer_name;
    if (!path && folder) {
        path = folder->path ? folder->path : config->config_name;
        if (folder->adapter && tokenizer_exists(folder->adapter->path))
            path = folder->adapter->path;
        if (!folder_exists(path) || !tokenizer_exists(path))
            return true;
    }
    if (!path)
        return input_error(error, "there is no model or tokenizer; give model_name_or_path");
    spec->tokenizer = *tokenizer = tokenizer_load(path, error);
    if (!*tokenizer)
        return false;
    const Vocabulary *vocabulary = tokenizer_vocabulary(*tokenizer);
    spec->vocabulary_size = (int32_t)max64(spec->vocabulary_size, vocabulary->size);
    return (!folder || (check_size(config, folder, path, vocabulary, error) &&
                        check_end_token(folder, path, vocabulary, error))) &&
           check_sides(spec, path, vocabulary, error) &&
           apply_model_max_length(config, spec, path, vocabulary->model_max_length, error);
}
