/* Works out the fields whose value or default depends on several keys. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "config/entries.h"
#include "tasks/known_data.h"
#include "tasks/registry.h"

/* Whether some source leaves the field to Hugging Face's default by saying "auto". */
static bool is_auto(const Config *config, const void *field) {
    size_t offset = (size_t)((const char *)field - (const char *)config);
    EACH_ENTRY(entry, config->entries) {
        if (entry->key && entry->offset == offset && json_spells(&entry->value, "auto"))
            return true;
    }
    return false;
}

static void resolve_optimizer(Config *config) {
    OptimizerSettings *optimizer = &config->optimizer;
    if (!config->raw.adam_w_mode) {
        bool plain_adam = false;
        EACH_ENTRY(entry, config->entries) {
            plain_adam |= entry->stands && entry->offset == offsetof(Config, optimizer.kind) &&
                          json_spells(&entry->value, "Adam");
        }
        if (plain_adam)
            optimizer->kind = RULE_ADAM;
        else
            config_note_no_effect(config, &config->raw.adam_w_mode,
                                  "the optimizer's type is not Adam");
    }
    const ConfigEntry *kind = entry_for_field(config, &optimizer->kind);
    const char *name = kind ? json_text(&kind->value) : NULL;
    if (name && strcasestr(name, "8bit") && !entry_for_field(config, &optimizer->moment_type))
        optimizer->moment_type = DTYPE_INT8;
    if (!entry_for_field(config, &optimizer->eps) && !is_auto(config, &optimizer->eps))
        optimizer->eps = optimizer_defaults(optimizer->kind).eps;
}

static bool is_warmup_family(ScheduleKind kind) {
    return kind == SCHEDULE_WARMUP || kind == SCHEDULE_WARMUP_DECAY ||
           kind == SCHEDULE_WARMUP_COSINE;
}

static bool resolve_warmup(Config *config, Error *error) {
    ScheduleSettings *schedule = &config->schedule;
    ConfigEntry *steps = entry_for_field(config, &config->raw.warmup_steps);
    ConfigEntry *ratio = entry_for_field(config, &schedule->warmup_ratio);
    if (steps && ratio && steps->priority < ratio->priority) {
        entry_override(steps, ratio);
        config->raw.warmup_steps = 0;
    } else if (steps && ratio && schedule->warmup_ratio > 0 &&
               (config->raw.warmup_steps > 0 || steps->priority > ratio->priority)) {
        entry_override(ratio, steps);
        schedule->warmup_ratio = 0;
    }

    if (steps && config->raw.warmup_steps >= 1 &&
        config->raw.warmup_steps != floor(config->raw.warmup_steps))
        return input_error(error, "%s: use a whole number of steps, or a share below 1",
                           steps->label);
    schedule->warmup_steps = (int64_t)config->raw.warmup_steps;
    if (config->raw.warmup_steps > 0 && config->raw.warmup_steps < 1)
        schedule->warmup_ratio = config->raw.warmup_steps;
    if (!steps && !ratio && is_warmup_family(schedule->kind) &&
        !is_auto(config, &config->raw.warmup_steps))
        schedule->warmup_steps = 1000;
    return true;
}

static bool resolve_one_cycle(Config *config, Error *error) {
    OneCycle *cycle = &config->schedule.one_cycle;
    if (!entry_for_field(config, &cycle->min_rate) || !entry_for_field(config, &cycle->max_rate))
        return input_error(error, "%s: add cycle_min_lr and cycle_max_lr to scheduler.params",
                           entry_for_field(config, &config->schedule.kind)->label);
    if (!entry_for_field(config, &cycle->down_steps))
        cycle->down_steps = cycle->up_steps;
    if (!entry_for_field(config, &cycle->down_stairs))
        cycle->down_stairs = cycle->up_stairs;
    return true;
}

/* A config that names a DeepSpeed optimizer gets DeepSpeed's defaults: a rate of 1e-3, and outside
 * the Trainer no decay. Any other config gets the Trainer's: 5e-5, with linear decay. */
static bool resolve_schedule(Config *config, Error *error) {
    ScheduleSettings *schedule = &config->schedule;
    const ConfigEntry *optimizer = entry_for_field(config, &config->optimizer.kind)
                                       ? entry_named(config, "optimizer.type")
                                       : NULL;
    bool automatic = is_auto(config, &schedule->rate);
    if (!entry_for_field(config, &schedule->rate) && !automatic &&
        (optimizer || schedule->kind == SCHEDULE_WARMUP_DECAY))
        schedule->rate = config->optimizer.kind == RULE_ADAGRAD ? 1e-2 : 1e-3;

    const ConfigEntry *rate = entry_for_field(config, &schedule->rate);
    if (schedule->kind == SCHEDULE_WARMUP_DECAY && rate && !rate->is_flag &&
        !entry_named(config, "scheduler.params.warmup_max_lr"))
        log_note("WarmupDecayLR rises to %s; without warmup_max_lr, DeepSpeed would use 1e-3",
                 rate->label);

    if (!resolve_warmup(config, error))
        return false;
    bool plain_deepspeed = optimizer && !optimizer->deepspeed_key && !optimizer->is_flag;
    if (plain_deepspeed && !automatic && !entry_for_field(config, &schedule->kind) &&
        !schedule->warmup_steps && schedule->warmup_ratio == 0) {
        log_note("%s has no scheduler, so the rate is constant", optimizer->label);
        schedule->kind = SCHEDULE_CONSTANT;
    }
    if (schedule->kind == SCHEDULE_COSINE_MIN_RATE &&
        !entry_for_field(config, &schedule->floor_rate) ==
            !entry_for_field(config, &schedule->floor_share))
        return input_error(error, "%s: give either min_lr or min_lr_rate in lr_scheduler_kwargs",
                           entry_for_field(config, &schedule->kind)->label);
    return schedule->kind != SCHEDULE_ONE_CYCLE || resolve_one_cycle(config, error);
}

static BatchTerm batch_term(const Config *config, const BatchTerm *term) {
    const ConfigEntry *entry = entry_for_field(config, &term->value);
    return entry ? (BatchTerm){term->value, entry->priority, entry->label} : *term;
}

static void resolve_recompute(Config *config) {
    MemorySettings *memory = &config->memory;
    const ConfigEntry *switched = entry_for_field(config, &memory->recompute);
    const ConfigEntry *block = entry_named(config, "activation_checkpointing");
    if (block && !switched)
        memory->recompute = true;
    if (block && switched && !memory->recompute &&
        !key_name_is_within(switched->name, "activation_checkpointing"))
        log_note("%s overrides activation_checkpointing (%s)", switched->label, block->place);
    memory->host_checkpoints &= memory->recompute;
    memory->given.recompute = switched || block;
    memory->given.host_checkpoints = entry_for_field(config, &memory->host_checkpoints);
}

static bool check_disk(const Config *config, const Place *place, const char *path, Error *error) {
    return *place != PLACE_DISK || path ||
           input_error(error, "%s: add nvme_path, a folder on a fast disk, beside it",
                       entry_for_field(config, place)->label);
}

static bool resolve_offload(Config *config, Error *error) {
    MemorySettings *memory = &config->memory;
    memory->given.optimizer_place = entry_for_field(config, &memory->optimizer_place);
    memory->given.weight_place = entry_for_field(config, &memory->weight_place);
    memory->pin_memory = (config->raw.pin_optimizer || memory->optimizer_place == PLACE_DEVICE) &&
                         (config->raw.pin_weights || memory->weight_place == PLACE_DEVICE);
    if (memory->optimizer_place == PLACE_DEVICE) {
        /* These two must not take effect if the planner decides to offload. */
        memory->ratio = 1;
        memory->delayed_update = false;
    }
    if (!memory->optimizer_path)
        memory->optimizer_path = memory->weight_path;
    if (!memory->weight_path)
        memory->weight_path = memory->optimizer_path;
    return check_disk(config, &memory->optimizer_place, memory->optimizer_path, error) &&
           check_disk(config, &memory->weight_place, memory->weight_path, error);
}

static void resolve_batch(Config *config) {
    BatchRequest *batch = &config->batch;
    batch->total = batch_term(config, &batch->total);
    batch->micro = batch_term(config, &batch->micro);
    batch->accumulation = batch_term(config, &batch->accumulation);
    config->memory.given.accumulation = batch->accumulation.value;
}

/* steps_per_print belongs to DeepSpeed's own loop. The Trainer, whose key is `deepspeed`, goes by
 * logging_steps alone, and only logging_steps is ever the default for eval_steps. */
static void resolve_cadences(Config *config) {
    if (!entry_for_field(config, &config->evaluation.unit) &&
        entry_for_field(config, &config->evaluation.steps) && config->evaluation.steps > 0)
        config->evaluation.unit = EVERY_STEPS;
    if (config->evaluation.steps == 0)
        config->evaluation.steps = config->logging.steps > 0 ? config->logging.steps : 500;

    ConfigEntry *print = entry_for_field(config, &config->raw.steps_per_print);
    ConfigEntry *logging = entry_for_field(config, &config->logging.steps);
    if (print && logging && (!print->is_flag || logging->is_flag)) {
        entry_override(print, logging);
    } else if (print && print->deepspeed_key && strcmp(print->deepspeed_key, "deepspeed") == 0) {
        config_note_no_effect(config, &config->raw.steps_per_print,
                              "as under the Trainer, logging_steps sets the progress lines");
    } else if (print) {
        if (logging)
            entry_override(logging, print);
        config->logging.steps = config->raw.steps_per_print;
    }
    if (config->logging.unit == EVERY_STEPS && config->logging.steps == 0)
        config->logging.unit = EVERY_NEVER;
}

/* As in run_glue.py, a task_name with no data stands for the data too. */
static void resolve_dataset_name(Config *config) {
    const char *const *files = config->data.files;
    if (!config->dataset_name && !files[SPLIT_TRAIN] && !files[SPLIT_VALIDATION] &&
        !files[SPLIT_TEST])
        config->dataset_name = dataset_of_task_name(config->data.glue_task);
}

/* Unless do_train, do_eval or do_predict is true, the run does whatever it has a file for. */
static void resolve_actions(Config *config) {
    bool named = config->do_train || config->do_eval || config->do_predict;
    bool *const actions[SPLIT_COUNT] = {&config->do_train, &config->do_eval, &config->do_predict};
    for (int split = 0; split < SPLIT_COUNT; split++)
        if (!named && !entry_for_field(config, actions[split]))
            *actions[split] =
                config->data.files[split] || (config->dataset_name && split != SPLIT_TEST);
    if (!named && !entry_for_field(config, &config->do_eval))
        config->do_eval |= config->data.validation_split_percentage > 0;
    config->do_eval |= config->evaluation.unit != EVERY_NEVER || config->eval_on_start;
}

static bool resolve_saves(Config *config, Error *error) {
    SaveSettings *saves = &config->saves;
    if (!config->save_model && !entry_for_field(config, &saves->strategy) &&
        !entry_for_field(config, &saves->steps))
        saves->strategy = SAVE_NEVER;
    if (saves->strategy == SAVE_STEPS && saves->steps == 0)
        saves->strategy = SAVE_NEVER;
    if (saves->strategy == SAVE_NEVER && saves->load_best)
        saves->strategy = SAVE_BEST;

    const ConfigEntry *compares = saves->load_best ? entry_for_field(config, &saves->load_best)
                                  : saves->strategy == SAVE_BEST
                                      ? entry_for_field(config, &saves->strategy)
                                  : saves->patience ? entry_for_field(config, &saves->patience)
                                                    : NULL;
    if (config->evaluation.unit == EVERY_NEVER) {
        saves->metric = NULL;
        return !compares || !config->do_train ||
               input_error(error, "%s needs evaluations to compare; add eval_strategy",
                           compares->label);
    }
    if (compares && !saves->metric)
        saves->metric = "loss";
    if (saves->metric && !entry_for_field(config, &saves->greater_is_better))
        saves->greater_is_better = !is_an_error_measure(saves->metric);
    return true;
}

static bool resolve_task(Config *config, Error *error) {
    if (config->task && slice_is_word(slice_of(config->task), "auto"))
        config->task = NULL;
    if (!config->task || task_find(config->task, false))
        return true;
    char *names = task_all_names();
    input_error(error, "%s: task cannot be \"%.200s\"; use %s",
                entry_for_field(config, &config->task)->place, config->task, names);
    free(names);
    return false;
}

bool config_resolve(Config *config, Error *error) {
    config->max_steps = max64(config->max_steps, 0);
    if (!entry_for_field(config, &config->data_seed))
        config->data_seed = config->seed;
    if (entry_for_field(config, &config->data.doc_stride) && config->data.doc_stride == 0)
        config->data.doc_stride = DOC_STRIDE_NONE;
    resolve_cadences(config);
    resolve_dataset_name(config);
    resolve_actions(config);
    resolve_batch(config);
    resolve_optimizer(config);
    resolve_recompute(config);
    return resolve_task(config, error) && precision_resolve(config, error) &&
           resolve_schedule(config, error) && resolve_offload(config, error) &&
           resolve_saves(config, error);
}
