/* A run: a config, the files that it names, and all that is built from them. Setting one up goes
 * in stages, and a command takes only those that it needs:
 *
 *     const ConfigSource sources[] = {{.path = "bert.json"}, {.json = "{seed: 7}"}};
 *     Run run = run_new(INPUTS_ALL);
 *     bool ok = config_from_sources(sources, COUNT_OF(sources), &run.config, error) &&
 *               run_open(&run, error) && run_open_device(&run, error) &&
 *               run_open_data(&run, error) && run_build_model(&run, error) &&
 *               run_plan(&run, error);
 *     run_close(&run);
 *
 * run/execute.h takes an open run through the rest of these stages, and then trains it. */
#pragma once

#include "model/hf/weight_source.h"
#include "run/best.h"
#include "run/inputs/hub_names.h"
#include "run/monitors.h"
#include "run/output/directory.h"
#include "run/tuning.h"
#include "tasks/task.h"
#include "training/plan/memory_report.h"

/* It owns all that it points to, and points into itself, so it is not copied once it is open. What
 * belongs to a stage that was not reached stays zero. */
typedef struct {
    RunInputs inputs;
    Config config;
    char *resume_command; /* to show the user if the run is stopped; may be NULL */

    /* The inputs. */
    NamedPaths paths;
    ModelFolder *folder;
    const Task *task;
    Tokenizer *tokenizer;
    DataSpec spec;
    SearchOptions search; /* zeros unless the task generates */
    Dataset *datasets[SPLIT_COUNT];
    RunTuning tuning;
    Model *model;
    WeightSource *source; /* NULL when all the weights come from a checkpoint */

    /* Where and how it runs. */
    Ranks ranks;
    DeviceKind device_kind;
    Device *device;     /* NULL when planning for a GPU that is not here */
    GpuInfo absent_gpu; /* the one that `plan --card` names; otherwise zeros */
    Planner planner;
    Trainer trainer;

    /* The outputs. */
    const char *output_dir; /* NULL on every rank but 0 */
    OutputDir output;
    StepLog *step_log;
    Monitors *monitors;
    Best best;
    bool best_is_loaded; /* the final model is the best one, by load_best_model_at_end */
    Measured measured;
    Results results;      /* of the whole run */
    Results at_the_start; /* of eval_on_start */
} Run;

/* A run on one rank, whose config the caller fills in next. */
static inline Run run_new(RunInputs inputs) {
    return (Run){.inputs = inputs, .ranks = {.count = 1, .local_count = 1}};
}

/* For a command: loads the config from its arguments, notes the keys that it does not use, and then
 * calls run_open. */
MUST_CHECK bool run_open_command(Run *run, ConfigCommand command, int argc, char *const *argv,
                                 Error *error);

/* Fetches what the config names on the hub, reads the model's config.json and settles the task. */
MUST_CHECK bool run_open(Run *run, Error *error);

/* The two halves of run_open, for a caller that chooses the task by the model. */
MUST_CHECK bool run_open_model(Run *run, Error *error);
MUST_CHECK bool run_open_task(Run *run, Error *error);

/* Opens the device that the config asks for. `device_kind` is set even if that fails. */
MUST_CHECK bool run_open_device(Run *run, Error *error);

/* Opens the tokenizer, if there is one, and each split that the run uses. */
MUST_CHECK bool run_open_data(Run *run, Error *error);

/* Lays out the model, with a head for the labels of the data that is open. */
MUST_CHECK bool run_build_model(Run *run, Error *error);

/* Chooses the plan. It may not fit: see Planner.fits. */
MUST_CHECK bool run_plan(Run *run, Error *error);

void run_close(Run *run);

bool run_uses(const Run *run, Split split);

/* Whether it writes merged/, from the adapter that it saves or else from the one that it loads. */
bool run_merges(const Run *run);

/* The names of the model's classes; NULL if it has none. */
const char *const *run_label_names(const Run *run);
