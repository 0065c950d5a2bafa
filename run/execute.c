#include "run/execute.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/system/machine.h"
#include "run/distributed.h"
#include "run/output/description.h"
#include "run/output/guard.h"
#include "run/output/listing.h"
#include "run/saving/earlier_reading.h"
#include "run/saving/model_io.h"
#include "run/saving/saver.h"
#include "run/training.h"
#include "tasks/registry.h"
#include "training/evaluate.h"

static bool plan_to_fit(Run *run, const Resume *resume, Error *error) {
    if (!run_plan(run, error))
        return false;
    resume_keep_split(resume, &run->config, &run->planner);
    planner_explain(&run->planner);
    return run->planner.fits || planner_refuse(&run->planner, error);
}

static bool open_same_examples(Run *run, const Resume *resume, Error *error) {
    return distributed_open_data(run, error) &&
           (!resume->found || earlier_reading_restore(run, resume, error));
}

/* A resumed run numbers its classes as the checkpoint does, because that is the order of the rows
 * of the head that it will load. */
static bool open_data(Run *run, const Resume *resume, Error *error) {
    if (!resume->found || !task_has(run->task, FEATURE_LABELS))
        return open_same_examples(run, resume, error);
    ModelFolder *saved = model_folder_open(NULL, resume->folder.text, error);
    if (!saved)
        return false;
    const DataSpec original = run->spec;
    if (saved->labels) {
        run->spec.label_names = saved->labels;
        run->spec.label_count = saved->label_count;
    }
    const bool ok = open_same_examples(run, resume, error);
    run->spec.label_names = original.label_names;
    run->spec.label_count = original.label_count;
    model_folder_close(saved);
    return ok;
}

/* The weights come from a checkpoint if there is one, and otherwise from the model's own files.
 * Frozen tensors always come from those. */
static bool find_weights(Run *run, const Resume *resume, Error *error) {
    if (resume->found && !model_has_frozen_tensors(run->model))
        return true;
    const WeightSourceOptions options = {.seed = (uint64_t)run->config.seed,
                                         .ignore_mismatched_sizes =
                                             run->config.ignore_mismatched_sizes};
    run->source = weight_source_open(run->folder, run->model, options, error);
    return run->source &&
           run_tuning_check_base(&run->tuning, run->folder, run->model, run->source, error);
}

/* Finds what is wrong with the inputs, before any memory is taken or any output is written. */
static bool prepare(Run *run, Resume *resume, Error *error) {
    const Config *config = &run->config;
    return (run->ranks.rank > 0 || output_check_paths(run, error)) && run_open_device(run, error) &&
           resume_find(resume, config, &run->ranks, error) && open_data(run, resume, error) &&
           run_build_model(run, error) && find_weights(run, resume, error) &&
           distributed_connect(run, error) && plan_to_fit(run, resume, error) &&
           (!config->do_train || run_prepare_training(run, resume, error));
}

static void announce(const Run *run) {
    const Model *model = run->model;
    const Plan *plan = &run->planner.chosen;
    log_note("%s with %s parameters, in %s on %s", family_name(model->architecture.family),
             format_count(model_parameters(model)).text, dtype_name(model->type),
             run->device->name);
    const Config *config = &run->config;
    if ((config->reports.memory_breakdown && config->logging.unit != EVERY_NEVER) ||
        planner_is_tight(&run->planner))
        report_planned(&run->planner);
    if (!plan_trains(plan))
        return;
    if (model_has_frozen_tensors(model))
        log_note("%s of the parameters train (%.2f%%)%s%s",
                 format_count(model_trainable_parameters(model)).text,
                 100 * (double)model_trainable_parameters(model) / (double)model_parameters(model),
                 model->tuning.lora.modules_to_save ? ": the adapters, and " : "",
                 model->tuning.lora.modules_to_save ? model->tuning.lora.modules_to_save : "");
    if (plan->memory.optimizer_place != PLACE_DEVICE && plan->memory.ratio < 1)
        log_note("ratio %g: whole units move, which puts %.0f%% of the optimizer off the device",
                 plan->memory.ratio,
                 100 * parameters_offloaded_share(engine_parameters(run->trainer.engine)));
    log_note("training on %s examples: %s steps of %" PRId64,
             format_count(dataset_info(run->trainer.sampler.dataset)->count).text,
             format_count(run->trainer.total_steps).text, run->planner.batch.total);
}

static bool report_step(void *context, const StepRecord *record, Error *error) {
    Run *run = context;
    return step_log_step(run->step_log, record, error) &&
           monitors_step(run->monitors, record, error);
}

/* The last checks need the engine's files on the disk, and the folder itself. */
static bool open_output_dir(Run *run, const Resume *resume, Error *error) {
    const bool writes = run->output_dir;
    return (!writes || (saver_check_space(run, error) && output_check_owner(run, resume, error))) &&
           distributed_check_shared_output(run, error) &&
           (!writes || output_begin(run, resume, error));
}

static bool open_reports(Run *run, Error *error) {
    const Config *config = &run->config;
    const StepLogOptions log = {
        .total_steps = run->trainer.total_steps,
        .print_every = config->do_train ? trainer_period(&run->trainer, config->logging) : 0,
        .live = !config->disable_tqdm,
        .peak_flops = device_peak_flops(run->device, config->precision) * run->ranks.count,
        .device_bytes = footprint_total(&run->planner.footprint, PLACE_DEVICE)};
    run->step_log = step_log_open(run->output_dir, log, error);
    run->trainer.on_step = report_step;
    run->trainer.context = run;
    if (!run->step_log || !run->output_dir)
        return run->step_log;
    const MonitorOptions monitors = {.output_dir = run->output_dir,
                                     .print_every = log.print_every,
                                     .inherits = run->output.inherits_logs,
                                     .has_no_steps = config->do_train && run_is_trained(run)};
    run->monitors = monitors_open(&run->trainer, run->device, monitors, error);
    return run->monitors;
}

static bool start(Run *run, const Resume *resume, Error *error) {
    const Config *config = &run->config;
    const Plan *plan = &run->planner.chosen;
    run->measured.driver.at_start = device_driver_bytes(run->device);
    run->trainer.engine = engine_new(run->device, plan, error);
    if (!run->trainer.engine)
        return false;
    ranks_barrier(&run->ranks); /* nothing is written until every rank is ready */
    run->output_dir = run->ranks.rank == 0 ? output_dir(config) : NULL;
    if (run->output_dir)
        announce(run);
    Parameters *parameters = engine_parameters(run->trainer.engine);
    if (resume->found && run->source &&
        !model_load_untrained(parameters, run->model, run->source, error))
        return false;
    return (resume->found ? resume_load(resume, run, parameters, error)
                          : model_load(parameters, plan, run->source, error)) &&
           open_output_dir(run, resume, error) && open_reports(run, error);
}

static void compare_with_start(const Run *run) {
    const Results *before = &run->at_the_start;
    for (const Result *item = before->items; item < before->items + before->count; item++)
        if (result_is_quality(item))
            log_note("%s: %.2f before training, %.2f after", item->key, item->value,
                     results_get(&run->results, item->key));
}

/* A run that does not train may be using the training's folder, and then adds to its results. */
static Results earlier_results(const Run *run) {
    const Config *config = &run->config;
    Results results = config->do_train ? (Results){0} : results_load(run->output_dir, "all");
    if (config->do_eval)
        results_remove(&results, "eval_");
    if (config->do_predict)
        results_remove(&results, "predict_");
    return results;
}

static bool finish(Run *run, Error *error) {
    for (Place place = 0; place < PLACE_COUNT; place++)
        run->measured.peak[place] = engine_peak(run->trainer.engine, place);
    run->measured.resident = machine_peak_resident();
    run->measured.driver.at_end = device_driver_bytes(run->device);
    run->measured.ranks = rank_uses_collect(&run->ranks, run->measured.peak);
    if (!run->output_dir)
        return true;
    report_measured(&run->planner, &run->measured);
    compare_with_start(run);
    results_print(&run->results, stdout);

    Results all = earlier_results(run);
    results_merge(&all, &run->results);

    char *path = xformat("%s/memory.json", run->output_dir);
    Draft draft;
    const bool opened = draft_open(&draft, path, error);
    free(path);
    if (opened)
        report_json(&run->planner, &run->measured, draft.stream);
    return opened && draft_commit(&draft, error) &&
           results_save(&all, run->output_dir, "all", error) &&
           monitors_finish(run->monitors, run->best_is_loaded ? run->best.step : 0, error) &&
           (!run->config.do_train || !run->config.save_model || description_write(run, error));
}

/* A task that makes up its own examples is scored on those, so the rows as they stand are predicted
 * in a second pass. That needs the same head, and text. */
static bool predict_rows(Run *run, Error *error) {
    const Task *task = run->task->predicts_as;
    const Dataset *test = run->datasets[SPLIT_TEST];
    if (!task || task_has(task, FEATURE_GENERATION) || !dataset_is_from_text(test))
        return true;
    DataSpec spec = run->spec;
    task_apply(task, &spec);
    Dataset *rows = dataset_open(&spec, SPLIT_TEST, test, error);
    const bool ok = rows && evaluation_run(run->trainer.engine, &run->planner.chosen, rows,
                                           "predict", run->output_dir, &(Results){0}, error);
    dataset_close(rows);
    return ok;
}

static bool train_and_evaluate(Run *run, const Resume *resume, Error *error) {
    const Config *config = &run->config;
    Results results;
    if (config->do_train ? !run_train(run, resume, error)
                         : run->output_dir && !output_remove_stale(run, resume, error))
        return false;
    if (run->output_dir && run_merges(run) && !model_save_merged(run, error))
        return false;
    if (config->do_eval && !(run_validate(run, true, &results, error) &&
                             run_keep_results(run, &results, "eval", error)))
        return false;
    return !config->do_predict ||
           (evaluation_run(run->trainer.engine, &run->planner.chosen, run->datasets[SPLIT_TEST],
                           "predict", run->output_dir, &results, error) &&
            run_keep_results(run, &results, "predict", error) && predict_rows(run, error));
}

bool run_execute(Run *run, Error *error) {
    Resume resume = {0};
    bool ok = prepare(run, &resume, error) && start(run, &resume, error) &&
              train_and_evaluate(run, &resume, error) && finish(run, error);
    resume_free(&resume);
    ok = step_log_close(run->step_log, ok ? error : &(Error){0}) && ok;
    distributed_leave(&run->ranks, ok ? NULL : error);
    /* The engine's threads report their times to the monitors, so the engine goes first. */
    engine_free(run->trainer.engine);
    run->trainer.engine = NULL;
    ok = monitors_close(run->monitors, ok ? error : &(Error){0}) && ok;
    if (ok && run->output_dir) {
        (void)fflush(stdout); /* so that the results come first; main() reports a failure */
        output_list_written(run);
    }
    return ok;
}
