/* `./train plan CONFIG...` */
#include "backend/gpu/catalog.h"
#include "base/log.h"
#include "commands/commands.h"
#include "data/files/source.h"
#include "run/run.h"

/* The data gives the examples' real lengths, their number and their classes. A plan is also useful
 * before the data is ready, so it goes on without. */
static void open_data_if_possible(Run *run) {
    const char *file = run->config.data.files[SPLIT_TRAIN];
    Error error;
    if (!run->config.do_train || !file || !source_exists(file) || run_open_data(run, &error))
        return;
    log_note("planning without the data: %s", error.message);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        dataset_close(run->datasets[split]);
        run->datasets[split] = NULL;
    }
}

static bool find_device(Run *run, Error *error) {
    Config *config = &run->config;
    if (config->card) {
        run->device_kind = DEVICE_CUDA;
        if (config->device == USE_CPU)
            return input_error(error, "card names a GPU, but device is cpu; leave one of them out");
        if (!gpu_catalog_find(config->card, &run->absent_gpu, error))
            return error_within(error, "card");
        config_for_device(config, DEVICE_CUDA, &run->absent_gpu);
        return true;
    }
    if (config->gpus > 1 && config->device == USE_ANY_DEVICE)
        config->device = USE_CUDA;
    if (!run_open_device(run, error))
        log_note("planning for a GPU that is not here, so only the config's limits apply; name one "
                 "with --card");
    return true;
}

static bool make_plan(Run *run, Error *error) {
    if (!find_device(run, error))
        return false;
    open_data_if_possible(run);
    /* The ranks may be on several machines, so none is taken to share this one's memory. */
    run->ranks.count = (int)run->config.gpus;
    return run_build_model(run, error) && run_plan(run, error);
}

static void show_plan(const Run *run) {
    const Planner *planner = &run->planner;
    if (task_has(run->task, FEATURE_LABELS) && run->config.do_train && !run->datasets[SPLIT_TRAIN])
        log_note(
            "this plan has read no data, so its head has the %d outputs of %s; a run's has one "
            "for each class of its training file",
            run->model->architecture.label_count, run->folder->config_path);
    planner_explain(planner);
    if (run->config.json)
        report_json(planner, NULL, stdout);
    else
        report_plan(planner, stdout);
    if (!planner->fits) {
        Error refusal;
        planner_refuse(planner, &refusal);
        log_warning("%s", refusal.message);
    }
}

bool command_plan(int argc, char *const *argv, Error *error) {
    Run run = run_new(INPUTS_ONLY_CONFIG);
    const bool ok =
        run_open_command(&run, COMMAND_PLAN, argc, argv, error) && make_plan(&run, error);
    if (ok)
        show_plan(&run);
    run_close(&run);
    return ok;
}
