/* The keys that say when to evaluate and what to report. */
#include "config/keys/row.h"

/* clang-format off */
#define CADENCES CHOICES({"no", EVERY_NEVER}, {"steps", EVERY_STEPS}, {"epoch", EVERY_EPOCH})
/* clang-format on */

static const char *evaluates_by_steps(const Config *config) {
    return unless(config->evaluation.unit == EVERY_STEPS, "eval_strategy is not steps");
}

static const char *logs_by_steps(const Config *config) {
    return unless(config->logging.unit == EVERY_STEPS || config->logging.steps == 0,
                  "logging_strategy is not steps");
}

static const char *logs_progress(const Config *config) {
    return unless(config->logging.unit != EVERY_NEVER, "no progress lines are printed");
}

static const char *writes_tensorboard(const Config *config) {
    return unless(config->reports.tensorboard.enabled, "tensorboard.enabled is not true");
}

static const char *writes_csv(const Config *config) {
    return unless(config->reports.csv.enabled, "csv_monitor.enabled is not true");
}

static const char *profiles_flops(const Config *config) {
    return unless(config->reports.flops.enabled, "flops_profiler.enabled is not true");
}

/* clang-format off */
const ConfigKey reports_keys[] = {
    SET("eval_strategy evaluation_strategy", evaluation.unit, FREE, TRAIN | PLAN,
        "when to evaluate during training (steps if eval_steps is given, else no)", CADENCES),
    SET("evaluate_during_training", evaluation.unit, FREE, TRAIN | PLAN, NULL,
        IF_TRUE(EVERY_STEPS)),
    SET("eval_steps", evaluation.steps, FREE, TRAIN | PLAN,
        "steps between evaluations, or a share of the run (logging_steps)", RANGE(PERIOD),
        WHEN(evaluates_by_steps)),
    SET("eval_on_start", eval_on_start, FREE, TRAIN | PLAN,
        "evaluate before the first step (false)"),
    SET("logging_strategy", logging.unit, FREE, TRAIN,
        "when to print progress (steps)", CADENCES, DEFAULT(steps)),
    SET("logging_steps", logging.steps, FREE, TRAIN,
        "steps between progress lines, or a share of the run (500)", RANGE(PERIOD),
        WHEN(logs_by_steps), DEFAULT(500)),
    SET("steps_per_print print_steps", raw.steps_per_print, FREE, TRAIN,
        "the same, in a DeepSpeed config that is not the Trainer's", RANGE(PERIOD),
        WHEN(logs_by_steps)),
    SET("disable_tqdm", disable_tqdm, FREE, RUN,
        "plain progress lines, even on a terminal (false)"),
    SET("json", json, FREE, PLAN | SWEEP | TOKENIZE | SEARCH, "print results as JSON (false)"),
    SET("report_to", reports.report_to, FREE, RUN,
        "tensorboard writes event files (none)", .list = true),
    SET("logging_dir", reports.logging_dir, FREE, RUN,
        "where they go; alone, it turns them on (runs in output_dir)", PATH),
    SET("tensorboard tensorboard.enabled", reports.tensorboard.enabled, FREE, RUN,
        "write event files with DeepSpeed's tags (false)"),
    SET("tensorboard.output_path", reports.tensorboard.output_path, FREE, RUN,
        "their folder (output_dir)", PATH, WHEN(writes_tensorboard)),
    SET("tensorboard.job_name", reports.tensorboard.job_name, PER_RANK, RUN,
        "a folder within that (DeepSpeedJobName)", WHEN(writes_tensorboard)),
    SET("csv_monitor csv_monitor.enabled", reports.csv.enabled, FREE, RUN,
        "write a CSV file for each of those tags (false)"),
    SET("csv_monitor.output_path", reports.csv.output_path, FREE, RUN,
        "their folder (output_dir)", PATH, WHEN(writes_csv)),
    SET("csv_monitor.job_name", reports.csv.job_name, PER_RANK, RUN,
        "a folder within that (DeepSpeedJobName)", WHEN(writes_csv)),
    SET("wall_clock_breakdown", reports.wall_clock_breakdown, FREE, TRAIN,
        "time each phase of a step (false)"),
    SET("activation_checkpointing.profile", reports.profile_recompute, FREE, TRAIN, NULL),
    SET("memory_breakdown", reports.memory_breakdown, FREE, TRAIN,
        "print the memory table, and the memory in use with each progress line (false)", WHEN(logs_progress)),
    SET("flops_profiler flops_profiler.enabled", reports.flops.enabled, FREE, TRAIN,
        "print the operations and speed of one step (false)"),
    SET("flops_profiler.profile_step", reports.flops.step, FREE, TRAIN,
        "that step (1)", RANGE(NATURAL), WHEN(profiles_flops)),
    SET("flops_profiler.output_file", reports.flops.output_file, FREE, TRAIN,
        "a file to write them to instead", PATH, WHEN(profiles_flops)),
    SET("batch_sizes", sweep.batch_sizes, FREE, SWEEP,
        "sweep: the sizes to time (doubling, and the largest)", .list = true),
    SET("strategies", sweep.strategies, FREE, SWEEP,
        "sweep: the strategies to time (all)", .list = true),
    SET("grid", search.grid, FREE, SEARCH,
        "search: a file, or JSON text, with a list of values for each key", PATH),
    SET("search_metric", search.metric, FREE, SEARCH,
        "search: what runs are ranked by (metric_for_best_model, or the task's usual one)"),
    {0},
};
/* clang-format on */
