/* Fuzzes the JSON reader in both dialects, the writer, the config reader on files and flags, and
 * task_config.json. */
#include <math.h>

#include "base/alloc.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "config/grid.h"
#include "config/remembered.h"
#include "run/saving/task_config.h"
#include "tasks/registry.h"
#include "tests/fuzz/harness.h"
#include "training/schedule.h"

static const char *const SEEDS[] = {
    "[0, -1.5e+3, true, null, NaN, -Infinity, `\\u00e9\\ud83d\\ude00\\n\\\\`, {`a`: {`b`: []}}]",
    "# note\nseed: 7 // note\n/* note */ 'task': mlm\nfp16: True, output_dir: '''\n x\n'''\n",
    "{`task`: `qa`, `train_file`: `a.json`, `doc_stride`: 0, `max_answer_length`: 30, "
    "`per_device_train_batch_size`: 4, `gradient_accumulation_steps`: 2, `warmup_ratio`: 0.1, "
    "`lr_scheduler_type`: `cosine`, `eval_steps`: 0.5, `eval_strategy`: `steps`, "
    "`validation_file`: `b.csv`, `device_memory_limit`: `7.25GiB`, `optim`: `adafactor`}",
    "{`deepspeed`: {`train_batch_size`: `auto`, `fp16`: {`enabled`: true, `loss_scale`: 0, "
    "`initial_scale_power`: 16}, `zero_optimization`: {`stage`: 3, `offload_optimizer`: "
    "{`device`: `nvme`, `nvme_path`: `n`, `ratio`: 0.5}, `offload_param`: {`device`: `cpu`}, "
    "`reduce_bucket_size`: 2e8}, `activation_checkpointing`: {`cpu_checkpointing`: true}}}",
    "{`train_batch_size`: 24, `optimizer`: {`type`: `Lamb`, `params`: {`lr`: 3e-5, `betas`: "
    "[0.9, 0.99]}}, `scheduler`: {`type`: `WarmupDecayLR`, `params`: {`warmup_num_steps`: 10, "
    "`total_num_steps`: 100}}}",
    "{`scheduler`: {`type`: `OneCycle`, `params`: {`cycle_min_lr`: 1e-4, `cycle_max_lr`: 1e-3, "
    "`cycle_first_step_size`: 5, `cycle_second_step_size`: 9, `decay_step_size`: 3, "
    "`cycle_momentum`: true}}}",
    ("{`format`: 1, `task`: `qa`, `columns`: {`first`: `a`, `id`: `b`, `source_template`: `{c} "
     "d`}, "
     "`settings`: {`doc_stride`: 0, `source_prefix`: `e`, `early_stopping`: `never`}}"),
    "--learning_rate 3e-5 --bf16 --zero_optimization.stage=2 --optimizer.params.betas=[0.8,0.9]",
    "--seed 1,2 --source_prefix a\\,b,c --grid {max_steps:[1,null],fp16:[{enabled:true},{}]}",
};

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    fuzz_start();
    for (int i = 0; i < COUNT_OF(SEEDS); i++) {
        seed_put_text(SEEDS[i]);
        seed_end();
    }
    return 0;
}

static char *written(const Json *value) {
    char *text = NULL;
    size_t length;
    JsonWriter out = {.stream = open_memstream(&text, &length)};
    ASSERT(out.stream);
    json_put_value(&out, NULL, value);
    ASSERT(fclose(out.stream) == 0);
    return text;
}

/* Whatever was read must come out as strict JSON that reads back as the same value. */
static void try_dialect(Slice text, JsonDialect dialect) {
    Json *value = json_parse(text.bytes, text.length, dialect, "input", 1, &fuzz_error);
    if (!fuzz_accepted(value))
        return;
    char *first = written(value);
    assert_json(slice_of(first));
    Json *again = json_parse(first, strlen(first), JSON_STRICT, "output", 1, &fuzz_error);
    char *second = written(again);
    ASSERT(strcmp(first, second) == 0);
    free(second);
    json_free(again);
    free(first);
    json_free(value);
}

static void try_config(int argc, char *const *argv) {
    enum { STEPS = 1000 };
    Config config;
    if (!fuzz_accepted(config_load(argc, argv, &config, &fuzz_error)))
        return;
    const Task *task = task_find(config.task ? config.task : "qa", config.seed % 2);
    config_for_task(&config, &task->data);
    BatchSize batch;
    if (fuzz_accepted(batch_size_resolve(&config.batch, config.gpus, &batch, &fuzz_error)))
        ASSERT(batch.micro > 0 && batch.total == batch.micro * batch.accumulation * config.gpus);
    for (int64_t applied = 0; applied < STEPS; applied = 3 * applied + 1)
        ASSERT(!isnan(schedule_rate(&config.schedule, STEPS, applied)));
    if (config.evaluation.unit == EVERY_STEPS)
        ASSERT(cadence_steps(config.evaluation, STEPS) >= 1);
    config_free(&config);
}

static void try_grid(int argc, char *const *argv) {
    Grid grid;
    Config config;
    if (fuzz_accepted(grid_read(argc, argv, &grid, &fuzz_error))) {
        ASSERT(grid.point_count > 0 && grid.point_count % grid.seed_count == 0);
        free(grid_label(&grid, grid.point_count - 1, true));
        if (fuzz_accepted(grid_config(&grid, grid.point_count - 1, NULL, &config, &fuzz_error)))
            config_free(&config);
    }
    grid_free(&grid);
}

static void try_flags(Slice text) {
    char *line = xstrndup(text.bytes, text.length), *rest = line, *argv[32];
    int argc = 0;
    while (rest && argc < COUNT_OF(argv))
        argv[argc++] = strsep(&rest, " ");
    try_config(argc, argv);
    try_grid(argc, argv);
    free(line);
}

static void try_task_config(Slice text) {
    TaskConfig trained;
    Config config;
    fuzz_write(TASK_CONFIG_FILE, text);
    if (fuzz_accepted(task_config_read(".", &trained, &fuzz_error))) {
        MUST(config_from_sources(NULL, 0, &config, &fuzz_error));
        fuzz_accepted(config_take_remembered(&config, trained.settings, trained.path, &fuzz_error));
        config_free(&config);
    }
    task_config_free(&trained);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Slice text = {(const char *)data, size};
    try_dialect(text, JSON_STRICT);
    try_dialect(text, JSON_LENIENT);
    try_task_config(text);
    fuzz_write("config.json", text);
    if (size > 0 && data[0] == '-')
        try_flags(text);
    else
        try_config(1, (char *[]){"config.json"});
    return 0;
}
