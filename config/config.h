/* What the user asked for, as plain values. docs/config.md describes the keys.
 *
 *     const ConfigSource sources[] = {{.path = "bert.json"}, {.json = "{learning_rate: 3e-5}"}};
 *     Config config;
 *     if (!config_from_sources(sources, COUNT_OF(sources), &config, error))
 *         return false;
 *     ...
 *     config_free(&config);
 *
 * No key is required here, because that depends on the command. A path that is not given is NULL.
 */
#pragma once

#include <stdio.h>

#include "backend/backend.h"
#include "backend/search/options.h"
#include "config/batch_size.h"
#include "config/memory_settings.h"
#include "config/report_settings.h"
#include "config/save_settings.h"
#include "config/scaler_settings.h"
#include "config/schedule_settings.h"
#include "data/task_data.h"
#include "hub/hub.h"
#include "model/tuning/tuning.h"
#include "zero/optimizer.h"

typedef enum { USE_ANY_DEVICE, USE_CUDA, USE_CPU } DeviceChoice;
typedef enum { MEMORY_AUTO, MEMORY_MANUAL } MemoryMode;
typedef enum { ATTENTION_AUTO, ATTENTION_NATIVE, ATTENTION_CUDNN } AttentionChoice;
typedef enum {
    PRECISION_NOT_GIVEN,
    PRECISION_AUTO,
    PRECISION_FP32,
    PRECISION_FP16,
    PRECISION_BF16,
} PrecisionChoice;

/* How often something happens during training. */
typedef struct {
    enum { EVERY_NEVER, EVERY_STEPS, EVERY_EPOCH } unit;
    double steps; /* below 1, a share of the run: see cadence_steps */
} Cadence;

typedef struct ConfigEntries ConfigEntries;

typedef struct {
    const char *model_name_or_path, *config_name, *tokenizer_name;
    const char *base_model_name_or_path; /* counts only if the model is an adapter */
    HubOptions hub;
    bool ignore_mismatched_sizes;
    const char *output_dir;
    SaveSettings saves;
    bool overwrite_output_dir;
    bool save_model;

    const char *task; /* the name of a task that exists, or NULL if it is to be inferred */
    const char *dataset_name, *dataset_config_name, *dataset_revision;
    const char *split_names[SPLIT_COUNT]; /* of that data set; NULL for the usual ones */
    DataOptions data;
    bool do_train, do_eval, do_predict;

    DeviceChoice device;
    int64_t gpus;
    int64_t local_rank;                             /* -1 when not given */
    int64_t rendezvous_port;                        /* 0 when not given */
    double rank_timeout;                            /* seconds; likewise */
    int64_t device_memory_limit, host_memory_limit; /* bytes; 0 for what is free */
    const char *card; /* the GPU that `plan` is for, in place of this machine's */
    MemoryMode memory_mode;
    MemorySettings memory;
    int64_t zero_stage;
    AttentionChoice attention;
    bool deterministic;

    int64_t seed, data_seed;
    bool shuffle, drop_last;
    double dropout; /* negative: the model's own rates */
    double label_smoothing;

    Tuning tuning; /* as the keys give it; run/tuning.h settles the model's */
    bool use_peft, merge_lora;

    DType precision; /* final, like tf32, only after config_for_device */
    bool tf32;
    bool fp8;              /* only with a precision of fp16 */
    ScalerSettings scaler; /* a fixed scale of 1 unless the precision is fp16 */
    double clip;           /* the largest gradient norm; 0 for no limit */
    OptimizerSettings optimizer;
    ScheduleSettings schedule; /* holds the learning rate */

    BatchRequest batch;
    int64_t eval_batch_size; /* 0 when not given */
    double epochs;
    int64_t max_steps; /* 0: `epochs` decides */

    Cadence evaluation, logging;
    bool eval_on_start;
    bool disable_tqdm; /* plain lines, even on a terminal */
    bool json;         /* results as JSON */
    ReportSettings reports;
    struct {
        const char *batch_sizes, *strategies; /* lists with commas */
    } sweep;
    struct {
        const char *grid, *metric;
    } search;

    /* Each counts only if it is given. run/generation.h combines them with the model's own. */
    const char *generation_config;
    int64_t num_beams, no_repeat_ngram_size;
    int64_t generation_max_length, max_new_tokens, min_length, min_new_tokens;
    double length_penalty, repetition_penalty;
    EarlyStopping early_stopping;

    /* What keys set only so that this folder can work out the fields above. Read those instead. */
    struct {
        PrecisionChoice precision;
        bool fp16, bf16;
        bool adam_w_mode;
        double warmup_steps; /* below 1, a share of the run */
        bool pin_optimizer, pin_weights;
        double steps_per_print;
        const char *predict_file, *data_dir, *model_file;
    } raw;

    const char **source_files; /* an stb_ds array: the path of every config file that was read */
    ConfigEntries *entries;    /* the keys as they were given; owns every string above */
} Config;

/* A config file, or JSON text such as a file would hold. Exactly one of the two is set. */
typedef struct {
    const char *path, *json;
} ConfigSource;

/* Later sources override earlier ones key by key, and none is borrowed. Notes and warnings go to
 * the log. On failure there is nothing to free. */
MUST_CHECK bool config_from_sources(const ConfigSource *sources, int count, Config *config,
                                    Error *error);

/* The same for a command line. `argv` holds what follows the command word, and is borrowed. */
MUST_CHECK bool config_load(int argc, char *const *argv, Config *config, Error *error);
void config_free(Config *config); /* takes a Config that is all zeros too */

typedef enum {
    COMMAND_TRAIN,
    COMMAND_PLAN,
    COMMAND_SWEEP,
    COMMAND_SEARCH,
    COMMAND_TOKENIZE
} ConfigCommand;

/* Notes the keys that this command does not use, or that this run does not because it only trains
 * or only evaluates. */
void config_note_command(const Config *config, ConfigCommand command);

/* Notes the keys that say how to read text. Call it if all of a run's data is token ids already. */
void config_note_token_ids(const Config *config);

/* For what only the model, the data or the device can tell: notes that the key which set `field`, a
 * member of `config`, has no effect. It says nothing if no key set the field. */
void config_note_no_effect(const Config *config, const void *field, const char *reason);

/* Whether some key set `field`, which points into `config`. */
bool config_is_given(const Config *config, const void *field);

/* Takes over a string that a field is to point to, and returns it. config_free frees it. */
const char *config_keep_string(Config *config, char *string);

/* Records the task once it is known, and notes the keys that it does not use. */
void config_for_task(Config *config, const TaskData *task);

/* Settles `precision: auto`, turns tf32 off where it has no effect, and says what a run left in
 * fp32 would gain. `gpu` is NULL for the CPU, or for a GPU of which nothing is known. Call it once,
 * before the model is built. */
void config_for_device(Config *config, DeviceKind kind, const GpuInfo *gpu);

/* For DataOptions.hash: covers each key that the key table marks as changing token files. */
uint64_t config_hash_data_options(const DataOptions *options);

/* The steps between two events of an EVERY_STEPS cadence; at least 1. */
int64_t cadence_steps(Cadence cadence, int64_t total_steps);

/* Prints each key that has an effect, with its help text. */
void config_print_keys(FILE *stream);
