#include "run/saving/earlier_reading.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/random.h"

/* ---- The names of earlier token files ----
 * These functions give the names that revision 3 of the reading rules gave to its token files. They
 * must never change, which is why they share no code with the token cache. */

static uint64_t hash_bytes(uint64_t key, const void *bytes, size_t size) {
    const uint64_t sums = (uint64_t)crc32_z(0, bytes, size) << 32 | adler32_z(1, bytes, size);
    return random_at(random_at(key, size), sums);
}

static int task_number(const char *name) {
    static const char *const TASKS[] = {"qa", "seq2seq", "mlm", "span_corruption",
                                        "classification"};
    int number = 0;
    while (number < COUNT_OF(TASKS) && strcmp(TASKS[number], name) != 0)
        number++;
    return number;
}

static uint64_t hash_settings(const DataSpec *spec, const char *file_name) {
    enum { REVISION = 3 };
    const DataOptions *options = &spec->options;
    const int64_t numbers[] = {REVISION,
                               SPLIT_TRAIN,
                               task_number(spec->task->name),
                               spec->encoder_decoder,
                               spec->vocabulary_size,
                               spec->type_count,
                               options->max_seq_length,
                               spec_longest(spec, SPLIT_TRAIN).target,
                               options->doc_stride,
                               options->line_by_line};
    const double rates[] = {options->mlm_probability, options->mean_noise_span_length};
    const char *const texts[] = {file_name,
                                 options->question_column,
                                 options->context_column,
                                 options->answer_column,
                                 options->source_column,
                                 options->target_column,
                                 options->source_prefix,
                                 options->text_columns,
                                 options->label_column};
    uint64_t key = spec->tokenizer ? tokenizer_vocabulary(spec->tokenizer)->fingerprint : 0;
    key = hash_bytes(hash_bytes(key, numbers, sizeof numbers), rates, sizeof rates);
    for (int i = 0; i < COUNT_OF(texts); i++)
        key = texts[i] ? hash_bytes(key, texts[i], strlen(texts[i])) : random_mix(key + 1);
    return key;
}

/* Returns the token file that was made from the same bytes with the same settings, or NULL if the
 * cache has none. The caller frees the path. */
static char *find_token_file(const DataSpec *spec, const char *cache_folder) {
    const char *source = spec->options.files[SPLIT_TRAIN], *slash = strrchr(source, '/');
    const char *name = slash ? slash + 1 : source;
    Mapping file;
    if (!file_map(source, &file, &(Error){0}))
        return NULL;
    uint64_t key = hash_settings(spec, name);
    for (int64_t at = 0; at < file.size; at += MIB)
        key = hash_bytes(key, (const char *)file.bytes + at, (size_t)min64(file.size - at, MIB));
    file_unmap(&file);
    char *path =
        xformat("%s/%.*s-%016" PRIx64 ".tokens", cache_folder, SLICE_ARG(slice_of(name)), key);
    if (file_exists(path))
        return path;
    free(path);
    return NULL;
}

/* ---- Going back ---- */

static bool has_saved_examples(const Dataset *train, const Resume *resume) {
    const Json *fingerprint = json_get(resume->manifest.root, "run");
    const char *saved = json_text(json_get(fingerprint, "training data fingerprint"));
    return !saved || strtoull(saved, NULL, 16) == dataset_info(train)->fingerprint;
}

/* Returns the training examples that `spec` gives if they are the checkpoint's, or else NULL. */
static Dataset *open_if_saved(const DataSpec *spec, const Resume *resume) {
    Dataset *train = dataset_open(spec, SPLIT_TRAIN, NULL, &(Error){0});
    if (train && has_saved_examples(train, resume))
        return train;
    dataset_close(train);
    return NULL;
}

/* Changes `spec` to the rules of revision 3, and then does the same. */
static Dataset *open_by_revision_3(Run *run, DataSpec *spec, const Resume *resume) {
    const Dataset *today = run->datasets[SPLIT_TRAIN];
    char *token_file = find_token_file(spec, path_parent(dataset_info(today)->path).text);
    run->paths.earlier_token_file = token_file;
    if (token_file)
        spec->options.files[SPLIT_TRAIN] = token_file;
    if (run->task->use_earlier_rules)
        run->task->use_earlier_rules(&spec->options, today);
    return run->task->use_earlier_rules || token_file ? open_if_saved(spec, resume) : NULL;
}

/* The other splits follow the training file's columns and classes, so they are opened again. */
static bool replace_datasets(Run *run, Dataset *train, Error *error) {
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        dataset_close(run->datasets[split]);
        run->datasets[split] = NULL;
    }
    run->datasets[SPLIT_TRAIN] = train;
    for (Split split = SPLIT_VALIDATION; split < SPLIT_COUNT; split++) {
        if (!run_uses(run, split))
            continue;
        run->datasets[split] = dataset_open(&run->spec, split, train, error);
        if (!run->datasets[split])
            return false;
    }
    return true;
}

bool earlier_reading_restore(Run *run, const Resume *resume, Error *error) {
    const Dataset *today = run->datasets[SPLIT_TRAIN];
    if (has_saved_examples(today, resume) || !dataset_is_from_text(today))
        return true;
    const char *source = today->source;
    DataSpec spec = run->spec;
    spec.options.unify_line_breaks = true; /* The latest change of rules is undone first. */
    Dataset *earlier = open_if_saved(&spec, resume);
    if (!earlier)
        earlier = open_by_revision_3(run, &spec, resume);
    if (!earlier) {
        log_note("if %s and the keys for data are as they were, then the version of Ballast that "
                 "wrote the checkpoint read that file by other rules; run that version's "
                 "`tokenize` with the same settings, or copy its token file into the cache, and "
                 "the run will go on from there",
                 source);
        return true;
    }
    const char *token_file = run->paths.earlier_token_file;
    log_warning("the checkpoint's run read %s by earlier rules, and goes on with the same examples"
                "%s%s; a new run would read it differently",
                source, token_file ? ", from " : "", token_file ? token_file : "");
    run->spec = spec;
    return replace_datasets(run, earlier, error);
}
