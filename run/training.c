#include "run/training.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/log.h"
#include "run/output/guard.h"
#include "run/saving/model_io.h"
#include "run/saving/saver.h"
#include "run/saving/trainer_state.h"
#include "training/evaluate.h"
#include "training/schedule.h"

int64_t device_driver_bytes(Device *device) {
    int64_t used = 0, free;
    device_finish(device);
    return device->backend->usage(device, &used, &free) ? used : 0;
}

bool run_validate(Run *run, bool final, Results *results, Error *error) {
    if (!evaluation_run(run->trainer.engine, &run->planner.chosen, run->datasets[SPLIT_VALIDATION],
                        "eval", final ? run->output_dir : NULL, results, error))
        return false;
    if (run->config.do_train)
        results_set(results, NULL, "epoch", trainer_epoch(&run->trainer));
    return step_log_evaluation(run->step_log, run->trainer.progress.step, results, error) &&
           monitors_evaluation(run->monitors, run->trainer.progress.step, results, error);
}

bool run_keep_results(Run *run, const Results *results, const char *name, Error *error) {
    results_merge(&run->results, results);
    return !run->output_dir || results_save(results, run->output_dir, name, error);
}

static bool check_metric(const Run *run, Error *error) {
    const SaveSettings *saves = &run->config.saves;
    if (!saves->metric)
        return true;
    const Results reported = evaluation_dry_run(run->datasets[SPLIT_VALIDATION], "eval");
    return best_check_metric(saves, &reported, error);
}

bool run_prepare_training(Run *run, const Resume *resume, Error *error) {
    Trainer *trainer = &run->trainer;
    return check_metric(run, error) &&
           trainer_prepare(trainer, run->datasets[SPLIT_TRAIN], run->planner.batch.total, error) &&
           (!resume->found || resume_adopt(resume, run, error));
}

static bool is_due(const Trainer *trainer, Cadence cadence) {
    const int64_t period = trainer_period(trainer, cadence);
    return period && trainer->progress.step % period == 0;
}

bool run_is_trained(const Run *run) {
    return run->trainer.progress.step >= run->trainer.total_steps ||
           best_out_of_patience(&run->best, &run->config.saves);
}

/* Trains until an evaluation or a checkpoint is due, or a signal arrives. It also pauses after the
 * first step, to read how much memory the driver has taken for kernels. */
static bool train_to_pause(Run *run, Error *error) {
    const Config *config = &run->config;
    Trainer *trainer = &run->trainer;
    const bool is_first = !run->measured.driver.after_first_step && run->measured.driver.at_start;
    int64_t until = is_first ? trainer->progress.step + 1 : trainer->total_steps;
    until = min64(until, trainer_next_due(trainer, config->evaluation));
    until = min64(until, trainer_next_due(trainer, saver_cadence(&config->saves)));
    if (!trainer_run(trainer, until, error))
        return false;
    if (is_first)
        run->measured.driver.after_first_step = device_driver_bytes(run->device);
    return true;
}

/* Under delayed_update the next step runs on weights that are one update old. An evaluation must
 * see the newest, as those are what a checkpoint of this step holds. */
static bool validate_newest_weights(Run *run, Results *results, Error *error) {
    if (!run->config.memory.delayed_update)
        return run_validate(run, false, results, error);
    Parameters *parameters = engine_parameters(run->trainer.engine);
    parameters_swap_delayed(parameters);
    const bool ok = run_validate(run, false, results, error);
    parameters_swap_delayed(parameters);
    return ok;
}

/* The final model is evaluated after training, so the last step is evaluated here only if it has to
 * be compared with the best. */
static bool evaluate_if_due(Run *run, Error *error) {
    const Config *config = &run->config;
    const Trainer *trainer = &run->trainer;
    const bool compares = config->saves.metric;
    if (run_is_trained(run) ? !compares : !is_due(trainer, config->evaluation))
        return true;
    Results results;
    if (!validate_newest_weights(run, &results, error))
        return false;
    if (compares)
        best_update(&run->best, &config->saves, trainer->progress.step, &results);
    return true;
}

static bool wants_checkpoint(const Run *run) {
    const SaveSettings *saves = &run->config.saves;
    const bool is_best = run->best.step == run->trainer.progress.step;
    return is_due(&run->trainer, saver_cadence(saves)) ||
           (run_is_trained(run) && saves->strategy != SAVE_NEVER) ||
           (is_best && (saves->load_best || saves->strategy == SAVE_BEST));
}

static bool stop_at_signal(Run *run, Saver *saver, int signal_number, Error *error) {
    const int64_t step = run->trainer.progress.step;
    if (run->output_dir && !trainer_state_save(run, NULL, error))
        return false;
    if (!saver_wait(saver, error)) /* the first rank to exit may end the others */
        return false;
    const char *command = run->resume_command ? run->resume_command : "resume_from_checkpoint true";
    const bool launched = run->ranks.count != run->config.gpus;
    system_error(error,
                 "stopped by a signal after step %" PRId64 ", which is saved. To go on%s: %s", step,
                 launched ? ", give your launcher" : "", command);
    error->status = interrupt_status(signal_number);
    return false;
}

static bool train_to_the_end(Run *run, Saver *saver, Error *error) {
    const SaveSettings *saves = &run->config.saves;
    while (!run_is_trained(run)) {
        if (!train_to_pause(run, error) || !evaluate_if_due(run, error))
            return false;
        const Interrupt late = interrupts_take(&run->ranks);
        const Interrupt interrupt = late > run->trainer.interrupt ? late : run->trainer.interrupt;
        const int ending = interrupt_signal(interrupt);
        if ((interrupt || wants_checkpoint(run)) &&
            !saver_save(saver, saves->only_model && !interrupt, !ending && !run_is_trained(run),
                        error))
            return false;
        if (ending)
            return stop_at_signal(run, saver, ending, error);
    }
    if (run->output_dir && run->trainer.progress.step < run->trainer.total_steps)
        log_note("stopping early, after %" PRId64 " evaluations without a gain in %s",
                 run->best.stale, saves->metric);
    return saver_wait(saver, error);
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

/* A warm-up starts at a rate of 0, so a very short run may never leave it. */
static bool rate_was_always_zero(const Trainer *trainer) {
    for (int64_t update = 0; update < min64(trainer->progress.applied, trainer->total_steps);
         update++)
        if (schedule_rate(&trainer->config->schedule, trainer->total_steps, update) != 0)
            return false;
    return true;
}

/* The trainer gives up only on a long series of bad steps, and a short run can end before that. */
static bool check_progress(Run *run, Error *error) {
    enum { DIVERGED_AFTER = 3 }; /* steps in a row whose loss is not finite */
    const Config *config = &run->config;
    const Progress *progress = &run->trainer.progress;
    const char *cure = config->precision != DTYPE_F16 || progress->bad_losses_in_a_row
                           ? "try a lower learning_rate, or bf16 in place of fp16"
                       : config->scaler.fixed_scale ? "lower fp16.loss_scale, or set it to 0"
                                                    : "lower fp16.initial_scale_power";
    /* The first loss is that of the starting weights, so it says nothing of what training did. */
    const int64_t enough = max64(min64(DIVERGED_AFTER, progress->step - 1), 1);
    run->trainer.diverged =
        !progress->applied || (progress->bad_losses_in_a_row >= enough && !run->best_is_loaded);
    if (!progress->applied)
        return system_error(error,
                            "the model has learned nothing: all %" PRId64 " steps were skipped, as "
                            "their gradients were not finite; %s",
                            progress->step, cure);
    if (run->trainer.diverged)
        return system_error(error,
                            "training has diverged: the loss was not finite in the last %" PRId64
                            " of %" PRId64 " steps; %s",
                            progress->bad_losses_in_a_row, progress->step, cure);
    if (rate_was_always_zero(&run->trainer))
        log_warning("the learning rate was 0 at every update, so the weights have not changed");
    if (progress->losses < progress->step)
        log_warning("the loss was not finite in %" PRId64 " of %" PRId64
                    " steps, which train_loss leaves out",
                    progress->step - progress->losses, progress->step);
    /* A dynamic loss scale finds its level by overflowing now and then. */
    const int64_t skipped = progress->step - progress->applied;
    if (skipped)
        (10 * skipped > progress->step ? log_warning : log_note)(
            "%" PRId64 " of %" PRId64 " steps were skipped, as their gradients were not finite",
            skipped, progress->step);
    return true;
}

static bool choose_final_weights(Run *run, const Resume *resume, Error *error) {
    const Config *config = &run->config;
    if (config->memory.delayed_update)
        parameters_publish(engine_parameters(run->trainer.engine));
    if (!config->saves.load_best)
        return true;
    if (!run->best.step)
        log_warning("no saved model has a finite %s, so the last one stays", config->saves.metric);
    run->best_is_loaded = run->best.step == run->trainer.progress.step;
    return !run->best.step || run->best_is_loaded || resume_load_best(resume, run, error);
}

static bool write_final_model(Run *run, const Resume *resume, Error *error) {
    const ArraySource source = {.parameters = engine_parameters(run->trainer.engine)};
    const Tokenizer *tokenizer = output_has_tokenizer(run) ? NULL : run->tokenizer;
    const Results results = training_results(&run->trainer);
    return (!run->output_dir || output_remove_stale(run, resume, error)) &&
           (!run->config.save_model ||
            model_save(source, run, tokenizer, run->output_dir, error)) &&
           (!run->output_dir || trainer_state_save(run, &results, error)) &&
           run_keep_results(run, &results, "train", error);
}

bool run_train(Run *run, const Resume *resume, Error *error) {
    const Config *config = &run->config;
    if (config->eval_on_start && !resume->found &&
        !run_validate(run, false, &run->at_the_start, error))
        return false;

    if (config->save_model || config->saves.strategy != SAVE_NEVER)
        interrupts_hold_stops();
    Saver *saver = saver_new(run);
    bool ok = train_to_the_end(run, saver, error);
    run->measured.checkpoint_copy = saver_copy_bytes(saver);
    saver_free(saver);
    ok = ok && choose_final_weights(run, resume, error) && check_progress(run, error) &&
         write_final_model(run, resume, error);
    interrupts_release_stops(ok);
    return ok;
}
