#include "run/output/listing.h"

#include <errno.h>

#include "base/containers.h"
#include "base/folder.h"
#include "base/glob.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "run/output/description.h"
#include "run/output/guard.h"

enum { LINE_WIDTH = 80 }; /* of the names alone */

typedef struct {
    const char *title; /* becomes empty once it has been shown */
    char *names;       /* a buffer */
} Group;

static void end_line(Group *group) {
    if (arrlen(group->names) > 0)
        log_note("  %-12s%.*s", group->title, (int)arrlen(group->names), group->names);
    group->title = "";
    arrfree(group->names);
}

static void add_name(Group *group, const char *name) {
    if (arrlenu(group->names) + strlen(name) >= LINE_WIDTH)
        end_line(group);
    buffer_append(&group->names, SLICE(" "));
    buffer_append(&group->names, slice_of(name));
}

/* Files of these kinds that an earlier run left have been removed, so all are this run's. */
static void list_files(const Run *run, const char *title, unsigned kinds) {
    Group group = {.title = title};
    for (const OutputFile *file = OUTPUT_FILES; file->name; file++)
        if (file->kind & kinds && file_exists(path_in(run->output_dir, file->name).text))
            add_name(&group, file->name);
    end_line(&group);
}

static void list_description(const Run *run) {
    Group group = {.title = "description"};
    if (description_is_ours(run, MODEL_CARD_FILE))
        add_name(&group, MODEL_CARD_FILE);
    if (description_is_ours(run, RUN_CONFIG_FILE))
        add_name(&group, RUN_CONFIG_FILE);
    end_line(&group);
}

static void list_checkpoints(const Run *run) {
    CheckpointDir directory;
    int64_t count = 0, first = INT64_MAX, last = 0;
    const bool listed = checkpoint_dir_list(run->output_dir, &directory, &(Error){0});
    for (int i = 0; listed && i < directory.count; i++) {
        const CheckpointEntry *entry = &directory.items[i];
        if (!entry->serial || entry->is_replaced)
            continue;
        count++;
        first = min64(first, entry->step);
        last = max64(last, entry->step);
    }
    free(directory.items);
    Group group = {.title = "checkpoints"};
    if (count > 1)
        add_name(&group, path_base_name(checkpoint_dir_path(".", first).text));
    if (count > 2)
        add_name(&group, "...");
    if (count > 0)
        add_name(&group, path_base_name(checkpoint_dir_path(".", last).text));
    end_line(&group);
}

void output_list_written(const Run *run) {
    const unsigned kinds = output_kinds_replaced(run), results = OUTPUT_LOG | OUTPUT_RESULTS;
    const bool saves_model = run->config.do_train && run->config.save_model;
    log_note("wrote to %s:", run->output_dir);
    list_files(run, "model", kinds & ~results);
    if (saves_model)
        list_description(run);
    list_files(run, "results", kinds & results);
    if (run->config.do_train)
        list_checkpoints(run);
    if (saves_model)
        log_note("to use the model: %s predict %s FILE", program_invocation_name, run->output_dir);
}
