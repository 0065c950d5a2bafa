#include "tests/support/runs/same_bits.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "run/saving/model_io.h"
#include "tests/support/runs/runs.h"

#define OPTIMIZER "--zero_optimization.offload_optimizer."
#define ORDER "--accumulation_order "
#define WEIGHTS "--zero_optimization.offload_param."

static const char *const ACTIVATIONS[] = {"", "--gradient_checkpointing",
                                          "--activation_checkpointing.cpu_checkpointing"};
static const char *const OPTIMIZER_PLACES[] = {"", OPTIMIZER "device cpu",
                                               OPTIMIZER "device nvme " OPTIMIZER "nvme_path disk"};
static const char *const WEIGHT_PLACES[] = {"", WEIGHTS "device cpu",
                                            WEIGHTS "device nvme " WEIGHTS "nvme_path disk"};
static const char *const SPLITS[] = {
    "--per_device_train_batch_size 6",
    "--per_device_train_batch_size 2 --gradient_accumulation_steps 3 " ORDER "batch_major"};

enum { STEPS = 5, OVERFLOW_STEP = 2 };

static bool hash_piece(void *context, const Piece *piece, Error *error) {
    uint64_t *hash = context;
    for (int64_t i = 0; i < piece->range.count; i++) {
        uint32_t bits;
        memcpy(&bits, (const float *)piece->values + i, sizeof bits);
        CHECK(isfinite(((const float *)piece->values)[i]));
        *hash = random_mix(*hash + bits + 1);
    }
    return true;
}

static void train_through_an_overflow(Trainer *trainer) {
    CHECK_OK(trainer_run(trainer, OVERFLOW_STEP, &test_error));
    const LossScaler scaler = trainer->progress.scaler;
    trainer->progress.scaler.scale = INFINITY;
    CHECK_OK(trainer_run(trainer, OVERFLOW_STEP + 1, &test_error));
    trainer->progress.scaler = scaler;
    CHECK_OK(trainer_run(trainer, STEPS, &test_error));
    CHECK_INT(trainer->progress.applied, STEPS - 1);
}

uint64_t trained_bits(const char *arguments) {
    Error *error = &test_error;
    int argc;
    char **argv =
        split_arguments(test_format("%s --max_steps %d --learning_rate 1e-3 --weight_decay 0.1 "
                                    "--max_grad_norm 0.5 --dropout 0.1",
                                    arguments, STEPS),
                        &argc);
    Run run = run_new(INPUTS_ALL);
    CHECK_OK(config_load(argc, argv, &run.config, error) && run_open(&run, error));
    CHECK_OK(run_open_device(&run, error));
    if (run.config.fp8 && !device_supports(run.device, DTYPE_E4M3))
        test_skip("this GPU has no 8-bit matmuls");
    CHECK_OK(run_open_data(&run, error) && run_build_model(&run, error) && run_plan(&run, error));
    CHECK(run.planner.fits);
    Trainer *trainer = &run.trainer;
    run.source = weight_source_open(run.folder, run.model, (WeightSourceOptions){.seed = 1}, error);
    trainer->engine = engine_new(run.device, trainer->plan, error);
    CHECK_OK(run.source && trainer->engine &&
             trainer_prepare(trainer, run.datasets[SPLIT_TRAIN], run.planner.batch.total, error));
    Parameters *parameters = engine_parameters(trainer->engine);
    CHECK_OK(model_load(parameters, trainer->plan, run.source, error));

    train_through_an_overflow(trainer);
    uint64_t hash;
    memcpy(&hash, &trainer->progress.loss, sizeof hash);
    CHECK_OK(
        parameters_gather(parameters, &(Visitor){ARRAY_MASTER, false, hash_piece, &hash}, error));
    for (Place place = 0; place < PLACE_COUNT; place++)
        CHECK(engine_peak(trainer->engine, place) <=
              footprint_total(&run.planner.footprint, place));
    run_close(&run);
    return hash;
}

static void check_same(uint64_t expected, const char *arguments, const char *settings) {
    if (trained_bits(test_format("%s %s", arguments, settings)) != expected)
        FAIL("other bits than the plain run: %s %s", arguments, settings);
}

void check_every_placement(const char *arguments) {
    for (int split = 0; split < COUNT_OF(SPLITS); split++) {
        const char *plain = test_format("%s %s", arguments, SPLITS[split]);
        const uint64_t expected = trained_bits(plain);
        for (int a = 0; a < COUNT_OF(ACTIVATIONS); a++)
            for (int o = 0; o < COUNT_OF(OPTIMIZER_PLACES); o++)
                for (int w = 0; w < COUNT_OF(WEIGHT_PLACES); w++)
                    check_same(expected, plain,
                               test_format("%s %s %s", ACTIVATIONS[a], OPTIMIZER_PLACES[o],
                                           WEIGHT_PLACES[w]));
    }
}

void check_every_optimizer(const char *arguments) {
    static const char *const rules[] = {"AdamW",
                                        "Lamb",
                                        "Adafactor",
                                        "Lion",
                                        "Adagrad",
                                        "adamw_8bit",
                                        "Lamb --optimizer_state_dtype bf16"};
    static const char *const settings[] = {
        OPTIMIZER
        "device cpu " OPTIMIZER "ratio 0.5 " WEIGHTS "device cpu "
        "--activation_checkpointing.layers 3 --activation_checkpointing.cpu_checkpointing",
        OPTIMIZER "device nvme " OPTIMIZER "nvme_path disk --zero_optimization.stage 3"};
    for (int rule = 0; rule < COUNT_OF(rules); rule++) {
        const char *plain =
            test_format("%s %s --optimizer.type %s", arguments, SPLITS[rule % 2], rules[rule]);
        const uint64_t expected = trained_bits(plain);
        for (int i = 0; i < COUNT_OF(settings); i++)
            check_same(expected, plain, settings[i]);
        if (rule % 2)
            check_same(expected, plain, OPTIMIZER "device cpu " ORDER "layer_major");
    }
}

void check_delayed_update(const char *arguments) {
    for (int split = 0; split < COUNT_OF(SPLITS); split++) {
        const char *plain = test_format("%s %s", arguments, SPLITS[split]);
        const char *delayed = test_format("%s " OPTIMIZER "delayed_update", plain);
        const uint64_t expected = trained_bits(test_format("%s %s", delayed, OPTIMIZER_PLACES[1]));
        CHECK(expected != trained_bits(plain));
        for (int o = 1; o < COUNT_OF(OPTIMIZER_PLACES); o++)
            for (int w = 0; w < COUNT_OF(WEIGHT_PLACES); w++)
                check_same(expected, delayed,
                           test_format("%s %s", OPTIMIZER_PLACES[o], WEIGHT_PLACES[w]));
        check_same(expected, delayed,
                   OPTIMIZER "device cpu " WEIGHTS "device cpu " ORDER "layer_major");
    }
}

#define ON_HOST OPTIMIZER "device cpu " WEIGHTS "device cpu "
#define ON_DISK OPTIMIZER "device nvme " WEIGHTS "device nvme " WEIGHTS "nvme_path disk "
#define HOST_CHECKPOINTS "--activation_checkpointing.cpu_checkpointing "

/* With more than four micro-batches, they share their slots on the device. An epoch of 20 examples
 * also ends in a step that has fewer. */
static const char *const MANY = "--per_device_train_batch_size 1 --gradient_accumulation_steps 8";

void check_layer_major(const char *arguments) {
    static const char *const settings[] = {
        "",
        "--gradient_checkpointing " OPTIMIZER "device cpu",
        HOST_CHECKPOINTS ON_HOST,
        HOST_CHECKPOINTS "--activation_checkpointing.layers 1 " ON_HOST OPTIMIZER "ratio 0.5",
        HOST_CHECKPOINTS ON_DISK,
    };
    const char *const splits[] = {SPLITS[1], MANY};
    for (int split = 0; split < COUNT_OF(splits); split++) {
        const char *plain = test_format("%s %s", arguments, splits[split]);
        const uint64_t expected = trained_bits(plain);
        for (int i = 0; i < COUNT_OF(settings); i++)
            check_same(expected, plain, test_format(ORDER "layer_major %s", settings[i]));
    }
}

void check_tuning(const char *arguments, const char *tuning) {
    static const char *const settings[] = {
        HOST_CHECKPOINTS ON_HOST ORDER "batch_major",
        HOST_CHECKPOINTS ON_DISK ORDER "layer_major",
        "--activation_checkpointing.layers 1 " WEIGHTS "device cpu " ORDER "layer_major",
    };
    const char *plain = test_format("%s %s %s", arguments, tuning, MANY);
    const uint64_t expected = trained_bits(plain);
    for (int i = 0; i < COUNT_OF(settings); i++)
        check_same(expected, plain, settings[i]);
}
