/* `./train CONFIG`: checks everything, takes the memory, then trains, evaluates and predicts. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "training/commands.h"
#include "training/evaluate.h"
#include "training/memory_report.h"
#include "training/model_io.h"
#include "training/monitors.h"
#include "training/team.h"
#include "training/trainer.h"

/* Owns all that it points to. */
typedef struct {
    Job job;
    Ranks ranks;
    const char *folder; /* for results; NULL on every rank but 0 */
    WeightSource *source;
    Device *device;
    Plan plan;
    Engine *engine;
    Journal *journal;
    Trainer trainer;
    Measured measured;
    Results results;      /* of the whole run */
    Results at_the_start; /* of eval_on_start */
} Run;

static const char *output_dir(const Config *config) {
    return config->output_dir ? config->output_dir : "trainer_output"; /* Hugging Face's default */
}

static bool check_output_dir(const Config *config, Error *error) {
    const char *folder = output_dir(config);
    if (file_exists(folder))
        return reject(error, "output_dir %s is a file; give a folder", folder);
    return config->overwrite_output_dir || folder_is_empty(folder) ||
           reject(error, "output_dir %s is not empty; give another, or add --overwrite_output_dir",
                  folder);
}

/* All that can be wrong with the input is found here, before anything is written. */
static bool prepare(Run *run, int argc, char *const *argv, Error *error) {
    Job *job = &run->job;
    const Config *config = &job->config;
    if (!team_open_job(&run->ranks, job, argc, argv, error) ||
        (run->ranks.rank == 0 && !check_output_dir(config, error)))
        return false;
    DeviceKind kind;
    run->device = plan_open_device(config, &kind, error);
    if (!run->device)
        return error_within(error, "device is cuda");
    if (!team_open_data(&run->ranks, job, error) || !job_build_model(job, error))
        return false;

    const SourceOptions options = {(uint64_t)config->seed, config->ignore_mismatched_sizes};
    run->source = source_open(job->folder, job->model, options, error);
    if (!run->source || !team_connect(&run->ranks, job, run->source, run->device, error) ||
        !plan_make(&run->plan, job, kind, run->device, &run->ranks, error))
        return false;
    plan_explain(&run->plan);
    if (!run->plan.fits)
        return plan_refuse(&run->plan, error);
    return !config->do_train || trainer_prepare(&run->trainer, job, run->plan.batch.total, error);
}

static int64_t driver_bytes(Device *device) {
    int64_t used = 0, free;
    device_finish(device);
    return device->backend->usage(device, &used, &free) ? used : 0;
}

static void announce(const Run *run) {
    const Model *model = run->job.model;
    const Setup *setup = &run->plan.setup;
    log_note("%s with %s parameters, in %s on %s", family_name(model->architecture.family),
             format_count(model_parameters(model)).text, dtype_name(model->type),
             run->device->name);
    report_planned(&run->plan);
    if (!setup_trains(setup))
        return;
    if (setup->memory.optimizer_place != PLACE_DEVICE && setup->memory.ratio < 1)
        log_note("ratio %g: whole units move, which puts %.0f%% of the optimizer off the device",
                 setup->memory.ratio,
                 100 * parameters_offloaded_share(engine_parameters(run->engine)));
    log_note("training on %s examples: %s steps of %" PRId64,
             format_count(dataset_info(run->trainer.sampler.dataset)->count).text,
             format_count(run->trainer.total_steps).text, run->plan.batch.total);
}

static bool start(Run *run, Error *error) {
    const Config *config = &run->job.config;
    const Setup *setup = &run->plan.setup;
    run->measured.driver.at_start = driver_bytes(run->device);
    run->engine = engine_new(run->device, setup, error);
    if (!run->engine)
        return false;
    ranks_barrier(&run->ranks); /* nothing is written until every rank is ready */
    run->folder = run->ranks.rank == 0 ? output_dir(config) : NULL;
    if (run->folder)
        announce(run);
    if (!model_load(engine_parameters(run->engine), setup, run->source, error) ||
        (run->folder && !folder_create(run->folder, error)))
        return false;

    const int64_t first_line =
        config->do_train ? trainer_next_due(&run->trainer, config->logging) : 0;
    const JournalOptions options = {
        .total_steps = run->trainer.total_steps,
        .print_every = first_line == INT64_MAX ? 0 : first_line,
        .live = !config->disable_tqdm,
        .peak_flops = run->device->peak_flops[config->precision] * run->ranks.count,
        .device_bytes = footprint_total(&run->plan.footprint, PLACE_DEVICE)};
    run->journal = journal_open(run->folder, !config->do_train, options, error);
    run->trainer.setup = setup;
    run->trainer.engine = run->engine;
    run->trainer.journal = run->journal;
    run->trainer.job = &run->job;
    if (!run->journal || !run->folder)
        return run->journal;
    run->trainer.monitors =
        monitors_open(&run->trainer, run->device, run->folder, options.print_every, error);
    return run->trainer.monitors;
}

/* Prediction files are written only for the final model. */
static bool validate(Run *run, bool final, Results *results, Error *error) {
    if (!evaluate(run->engine, &run->plan.setup, run->job.datasets[SPLIT_VALIDATION], "eval",
                  final ? run->folder : NULL, results, error))
        return false;
    if (run->job.config.do_train)
        results_set(results, NULL, "epoch", trainer_epoch(&run->trainer));
    return journal_evaluation(run->journal, run->trainer.progress.step, results, error) &&
           monitors_evaluation(run->trainer.monitors, run->trainer.progress.step, results, error);
}

static bool keep_results(Run *run, const Results *results, const char *name, Error *error) {
    results_merge(&run->results, results);
    return !run->folder || results_save(results, run->folder, name, error);
}

static Results training_results(const Trainer *trainer) {
    const Progress *progress = &trainer->progress;
    Results results = {0};
    results_set(&results, NULL, "epoch", trainer_epoch(trainer));
    results_set(&results, NULL, "total_flos", progress->flops);
    results_set(&results, "train", "loss", progress->loss / (double)progress->losses);
    results_set(&results, "train", "runtime", progress->seconds);
    results_set(&results, "train", "samples",
                (double)dataset_info(trainer->sampler.dataset)->count);
    results_set(&results, "train", "samples_per_second",
                (double)progress->samples / progress->seconds);
    results_set(&results, "train", "steps_per_second", (double)progress->step / progress->seconds);
    return results;
}

static bool train(Run *run, Error *error) {
    const Config *config = &run->job.config;
    Trainer *trainer = &run->trainer;
    const Cadence evaluation = config->do_eval ? config->evaluation : (Cadence){0};
    if (config->do_eval && config->eval_on_start &&
        !validate(run, false, &run->at_the_start, error))
        return false;

    while (trainer->progress.step < trainer->total_steps) {
        const bool is_first =
            !run->measured.driver.after_first_step && run->measured.driver.at_start;
        const int64_t due = trainer_next_due(trainer, evaluation);
        const int64_t until =
            is_first ? trainer->progress.step + 1 : min64(due, trainer->total_steps);
        if (!trainer_run(trainer, until, error))
            return false;
        if (is_first)
            run->measured.driver.after_first_step = driver_bytes(run->device);
        Results results;
        if (until == due && due < trainer->total_steps && !validate(run, false, &results, error))
            return false;
    }

    Parameters *parameters = engine_parameters(run->engine);
    if (config->memory.delayed_update)
        parameters_publish(parameters);
    const Results results = training_results(trainer);
    return (!config->save_model ||
            model_save(parameters, &run->job, &run->ranks, output_dir(config), error)) &&
           keep_results(run, &results, "train", error);
}

static void compare_with_start(const Run *run) {
    const Results *before = &run->at_the_start;
    for (const Result *item = before->items; item < before->items + before->count; item++)
        if (result_is_quality(item))
            log_note("%s: %.2f before training, %.2f after", item->key, item->value,
                     results_get(&run->results, item->key));
}

static bool finish(Run *run, Error *error) {
    for (Place place = 0; place < PLACE_COUNT; place++)
        run->measured.peak[place] = engine_peak(run->engine, place);
    run->measured.resident = machine_peak_resident();
    run->measured.driver.at_end = driver_bytes(run->device);
    run->measured.ranks = rank_uses_collect(&run->ranks, run->measured.peak);
    if (!run->folder)
        return true;
    report_measured(&run->plan, &run->measured);
    compare_with_start(run);
    results_print(&run->results, stdout);

    char *path = xformat("%s/memory.json", run->folder);
    Draft draft;
    const bool opened = draft_open(&draft, path, error);
    free(path);
    if (opened)
        report_json(&run->plan, &run->measured, draft.stream);
    return opened && draft_commit(&draft, error) &&
           results_save(&run->results, run->folder, "all", error) &&
           monitors_finish(run->trainer.monitors, error);
}

static bool work(Run *run, Error *error) {
    const Config *config = &run->job.config;
    Results results;
    if (config->do_train && !train(run, error))
        return false;
    if (config->do_eval &&
        !(validate(run, true, &results, error) && keep_results(run, &results, "eval", error)))
        return false;
    return !config->do_predict ||
           (evaluate(run->engine, &run->plan.setup, run->job.datasets[SPLIT_TEST], "predict",
                     run->folder, &results, error) &&
            keep_results(run, &results, "predict", error));
}

bool command_train(int argc, char *const *argv, Error *error) {
    Run run = {0};
    bool ok = prepare(&run, argc, argv, error) && start(&run, error) && work(&run, error) &&
              finish(&run, error);
    ok = journal_close(run.journal, ok ? error : &(Error){0}) && ok;
    team_leave(&run.ranks, ok ? NULL : error);
    free(run.measured.ranks);
    engine_free(run.engine);
    ok = monitors_close(run.trainer.monitors, ok ? error : &(Error){0}) && ok;
    plan_free(&run.plan);
    if (run.device)
        device_close(run.device);
    source_close(run.source);
    job_close(&run.job);
    return ok;
}
