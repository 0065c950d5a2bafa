#include "run/output/description.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "base/glob.h"
#include "base/log.h"
#include "base/text.h"
#include "config/writer.h"
#include "run/output/model_card.h"

enum { RUN_CONFIG, MODEL_CARD, FILE_COUNT };
static const char *const NAMES[FILE_COUNT] = {RUN_CONFIG_FILE, MODEL_CARD_FILE};

/* ---- Whose file it is ---- */

static Phrase checksum_of(const void *bytes, size_t size) {
    Phrase checksum;
    (void)snprintf(checksum.text, sizeof checksum.text, "%08" PRIx32 "-%zu",
                   (uint32_t)crc32_z(0, bytes, size), size);
    return checksum;
}

/* An empty text for what is not a plain file, as a link is always the user's. */
static Phrase checksum_of_file(const char *path) {
    struct stat status;
    Mapping file = {0};
    Phrase checksum = {""};
    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode) && file_map(path, &file, &(Error){0}))
        checksum = checksum_of(file.bytes, (size_t)file.size);
    file_unmap(&file);
    return checksum;
}

bool description_is_ours(const Run *run, const char *name) {
    Json *record =
        json_load(path_in(run->output_dir, DESCRIPTION_RECORD_FILE).text, JSON_STRICT, &(Error){0});
    const char *written = json_text(json_get(record, name));
    const bool is_ours =
        written && *written &&
        strcmp(written, checksum_of_file(path_in(run->output_dir, name).text).text) == 0;
    json_free(record);
    return is_ours;
}

static bool is_input(const Run *run, const char *path) {
    return paths_find_within(run->output.inputs, path);
}

bool description_remove(const Run *run, Error *error) {
    for (int i = 0; i < FILE_COUNT; i++) {
        const Path path = path_in(run->output_dir, NAMES[i]);
        if (description_is_ours(run, NAMES[i]) && !is_input(run, path.text) &&
            unlink(path.text) != 0)
            return system_error(error, "%s: cannot remove: %s", path.text, strerror(errno));
    }
    return true;
}

/* ---- The resolved config ---- */

/* The split into micro-batches decides how sums are rounded, so the planner's is kept if keys can
 * express it. */
static BatchRequest settled_batch(const Planner *planner) {
    const Plan *plan = &planner->chosen;
    const bool is_even = plan->share % plan->micro_batch == 0;
    return (BatchRequest){.total.value = planner->batch.total,
                          .micro.value = is_even ? plan->micro_batch : planner->batch.micro,
                          .accumulation.value = is_even ? plan_micro_batches(plan) : 0};
}

static void put_run_config(const Run *run, FILE *stream) {
    const NamedPaths *paths = &run->paths;
    Config settled = run->config;
    settled.data.max_seq_length = run->spec.options.max_seq_length;
    settled.batch = settled_batch(&run->planner);
    settled.eval_batch_size = run->planner.chosen.eval_batch;
    /* A model's folder in the cache is named by its commit. One revision holds for every name. */
    if (paths->model && !paths->config && !paths->tokenizer)
        settled.hub.revision = path_base_name(paths->model);
    JsonWriter out = {.stream = stream, .indent = 2};
    json_begin_object(&out, NULL);
    config_put_resolved(&settled, &out);
    json_end(&out);
}

/* ---- Writing ---- */

static bool write_record(const Run *run, const TextStream *texts, Error *error) {
    Draft draft;
    if (!draft_open(&draft, path_in(run->output_dir, DESCRIPTION_RECORD_FILE).text, error))
        return false;
    JsonWriter out = {.stream = draft.stream};
    json_begin_object(&out, NULL);
    for (int i = 0; i < FILE_COUNT; i++)
        json_put_string(&out, NAMES[i], checksum_of(texts[i].text, texts[i].length).text);
    json_end(&out);
    return draft_commit(&draft, error);
}

static bool write_if_free(const Run *run, const char *name, const TextStream *text, Error *error) {
    const Path path = path_in(run->output_dir, name);
    if (!path_is_taken(path.text))
        return file_write(path.text, text->text, text->length, error);
    if (!description_is_ours(run, name))
        log_warning("%s is left as it is, because it is %s; it does not describe this run",
                    path.text,
                    is_input(run, path.text) ? "an input" : "yours, or you have edited it");
    return true;
}

bool description_write(const Run *run, Error *error) {
    TextStream texts[FILE_COUNT];
    put_run_config(run, text_stream_open(&texts[RUN_CONFIG]));
    text_stream_close(&texts[RUN_CONFIG]);
    Json *settings = json_parse(texts[RUN_CONFIG].text, texts[RUN_CONFIG].length, JSON_STRICT,
                                RUN_CONFIG_FILE, 1, error);
    FILE *card = text_stream_open(&texts[MODEL_CARD]);
    if (settings)
        model_card_put(run, settings, card);
    text_stream_close(&texts[MODEL_CARD]);

    /* The record comes first, so that no kill leaves a file of ours that passes for the user's. */
    bool ok = settings && description_remove(run, error) && write_record(run, texts, error);
    for (int i = 0; i < FILE_COUNT; i++) {
        ok = ok && write_if_free(run, NAMES[i], &texts[i], error);
        free(texts[i].text);
    }
    json_free(settings);
    return ok;
}
