/* `./train search CONFIG... --key a,b,c` */
#include "commands/search/search.h"

#include <inttypes.h>
#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/log.h"
#include "commands/commands.h"
#include "commands/search/workers.h"
#include "run/output/directory.h"
#include "training/interrupts.h"
#include "zero/comm/launch.h"

bool search_stopped_by(int signal_number, Error *error) {
    system_error(error, "stopped by a signal; the same command goes on with the search");
    error->status = interrupt_status(signal_number);
    return false;
}

static bool refuse_launcher(Error *error) {
    Launch launch;
    return launch_read(&launch, error) &&
           (launch.count == 1 ||
            input_error(error, "a search starts its own processes; run it without a launcher, "
                               "and give --gpus for the number of runs at a time"));
}

static bool holds_a_search(const char *folder) {
    Json *root = json_load(path_in(folder, "search.json").text, JSON_STRICT, &(Error){0});
    const bool found = json_get(root, "metric") && json_get(root, "settings");
    json_free(root);
    return found;
}

static bool check_empty(const char *folder, Error *error) {
    Names names;
    bool ok = folder_list(folder, &names, error);
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = names.items[i]->d_name;
        ok = strcmp(name, FOLDER_LOCK_NAME) == 0 || draft_has_name(name) ||
             input_error(error,
                         "output_dir %s is not empty, and holds no search; give another, or add "
                         "--overwrite_output_dir",
                         folder);
    }
    names_free(&names);
    return ok;
}

/* A search may go on in the folder of any other, because it replaces nothing but the reports, and
 * the earlier command would write those again from its runs. */
static bool check_folder(const GridSearch *search, OutputDir *output, Error *error) {
    if (!search->grid.overwrite_output_dir && !holds_a_search(search->folder) &&
        !check_empty(search->folder, error))
        return false;
    for (ptrdiff_t i = 0; i < arrlen(search->grid.source_files); i++)
        output_dir_protect(output, search->grid.source_files[i]);
    for (const char *const *name = SEARCH_FILES; *name; name++)
        if (!output_dir_check_file(output, path_in(search->folder, *name).text, error))
            return false;
    return true;
}

static bool refuse_failures(const GridSearch *search, bool has_best, Error *error) {
    const Trial *first = NULL;
    int64_t failed = 0;
    for (int64_t point = search->grid.point_count - 1; point >= 0; point--) {
        failed += search->trials[point].state == TRIAL_FAILED;
        first = search->trials[point].state == TRIAL_FAILED ? &search->trials[point] : first;
    }
    if (!first)
        return has_best || system_error(error, "no run has a finite %s", search->metric.key);
    *error = first->error;
    return error_within(error,
                        "%" PRId64 " of %" PRId64
                        " runs failed, and the same command will try them "
                        "again. The first",
                        failed, search->grid.point_count);
}

static bool run_search(GridSearch *search, OutputDir *output, Error *error) {
    const Config place = {.output_dir = search->grid.output_dir};
    search->folder = output_dir(&place);
    bool has_best;
    /* The first report marks the folder as a search's, before any run can be killed in it. */
    if (!output_dir_open(output, &place, false, error) || !check_folder(search, output, error) ||
        !search_check(search, error) || !output_dir_open(output, &place, true, error) ||
        !trials_find(search, error) || !search_report(search, false, &has_best, error))
        return false;
    Error stop;
    const bool stopped = !trials_run(search, &stop);
    if (!search_report(search, true, &has_best, error))
        return false;
    if (stopped)
        *error = stop;
    return !stopped && refuse_failures(search, has_best, error);
}

bool command_search(int argc, char *const *argv, Error *error) {
    GridSearch search = {0};
    OutputDir output = {0};
    interrupts_listen();
    bool ok = refuse_launcher(error) && grid_read(argc, argv, &search.grid, error);
    const size_t trial_bytes = (size_t)search.grid.point_count * sizeof(Trial);
    if (ok) {
        search.trials = workers_share(trial_bytes);
        ok = run_search(&search, &output, error);
    }
    output_dir_close(&output);
    workers_unshare(search.trials, trial_bytes);
    grid_free(&search.grid);
    return ok;
}
