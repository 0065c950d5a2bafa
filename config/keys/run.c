/* The keys of the model, and of a run's length, batch and device. */
#include "config/keys/row.h"
#include "tasks/registry.h"

static const KeyRange STEP_LIMIT = {-1, INT32_MAX, "a whole number, or -1 for no limit", false};
static const KeyRange SEED = {0, 0x1p63, "a whole number, 0 or more", false};
static const KeyRange RANKS = {1, 65536, "a whole number from 1 to 65536", false};
static const KeyRange LOCAL_RANK = {-1, 65535, "a whole number from 0 to 65535, or -1", false};
static const KeyRange PORT = {1, 65535, "a whole number from 1 to 65535", false};
static const KeyRange EPOCHS = {0, 1e9, "a number, 0 or more", false};

static const char *counts_epochs(const Config *config) {
    return unless(!config->max_steps, "max_steps sets the length of the run");
}

static const char *shuffles(const Config *config) {
    return unless(config->shuffle, "shuffle is off");
}

/* clang-format off */
const ConfigKey run_keys[] = {
    SET("model_name_or_path bert_model", model_name_or_path, NOTED, ALL | PREDICT,
        "the model's folder, or its name on the hub", PATH),
    SET("config_name origin_bert_config_file", config_name, BINDING, ALL,
        "a config.json, its folder or a name on the hub; alone, it means random weights", PATH,
        THROUGH("parameters")),
    SET("model_file", raw.model_file, NOTED, ALL,
        "BingBertSquad's weights file, in place of the model's own", PATH,
        THROUGH("model_name_or_path")),
    SET("tokenizer_name", tokenizer_name, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "the tokenizer's folder or name (the model's)", PATH, THROUGH("the tokenizer")),
    SET("model_revision", hub.revision, FREE, ALL | PREDICT, "a branch, tag or commit on the hub (main)"),
    SET("cache_dir", hub.cache_dir, FREE, ALL | PREDICT,
        "where downloads go (Hugging Face's cache)", PATH),
    SET("ignore_mismatched_sizes", ignore_mismatched_sizes, FREE, RUN | SWEEP | TOKENIZE,
        "a head of another shape starts random (false)"),
    SET("output_dir", output_dir, FREE, RUN | SWEEP,
        "where the model, the log and the results go", PATH),
    SET("overwrite_output_dir", overwrite_output_dir, FREE, RUN | SWEEP,
        "allow a folder that is not empty (false)"),
    SET("save_model", save_model, FREE, TRAIN,
        "write the trained model; turn it off to time a run (true)", DEFAULT(true)),
    SET("task", task, BINDING, ALL | PREDICT,
        "what to train for (inferred from the model and the data)",
        .list_words = task_all_names, THROUGH("task")),
    SET("do_train", do_train, FREE, ALL,
        "train (if no do_ key is true: whenever there is a train_file)"),
    SET("do_eval", do_eval, FREE, ALL, "evaluate on validation_file (likewise)"),
    SET("do_predict", do_predict, FREE, ALL, "predict on test_file (likewise)"),
    SET("num_train_epochs", epochs, NOTED, TRAIN | PLAN,
        "passes over the data; may be a fraction (3)", RANGE(EPOCHS), WHEN(counts_epochs),
        THROUGH("total steps"), DEFAULT(3)),
    SET("max_steps", max_steps, NOTED, TRAIN | PLAN,
        "optimizer steps, in place of epochs", RANGE(STEP_LIMIT), THROUGH("total steps")),
    SET("seed", seed, BINDING, RUN | SWEEP | TOKENIZE,
        "for new weights, dropout and masking (42)", RANGE(SEED), DEFAULT(42)),
    SET("data_seed", data_seed, BINDING, TRAIN | SWEEP,
        "for the order of the examples (seed)", RANGE(SEED), WHEN(shuffles)),
    SET("shuffle", shuffle, BINDING, TRAIN, "a new order each epoch (true)", DEFAULT(true)),
    SET("dropout", dropout, NOTED, TRAIN | PLAN | SWEEP,
        "replaces every dropout rate of the model", RANGE(FRACTION), THROUGH("dropout")),
    SET("label_smoothing_factor", label_smoothing, NOTED, RUN | SWEEP,
        "label smoothing (0)", RANGE(FRACTION), FOR_TASKS(CROSS_ENTROPY)),
    SET("device", device, PER_RANK, RUN | PLAN | SWEEP | PREDICT,
        "where to run (auto)",
        CHOICES({"auto", USE_ANY_DEVICE}, {"cuda", USE_CUDA}, {"cpu", USE_CPU})),
    SET("use_cpu no_cuda", device, PER_RANK, RUN | PLAN | SWEEP | PREDICT, NULL, IF_TRUE(USE_CPU)),
    SET("gpus", gpus, PER_RANK, RUN | PLAN | SWEEP,
        "ranks on this machine; for plan, ranks to assume (1)", RANGE(RANKS), DEFAULT(1)),
    SET("local_rank", local_rank, PER_RANK, RUN,
        "which card to take, if the launcher does not say", RANGE(LOCAL_RANK), DEFAULT(-1)),
    SET("rendezvous_port", rendezvous_port, FREE, RUN,
        "where ranks meet (MASTER_PORT + 1, or a free port)", RANGE(PORT)),
    SET("rank_timeout ddp_timeout", rank_timeout, FREE, RUN,
        "seconds after which a rank that hangs ends the run (1800)", RANGE(POSITIVE)),
    SET("attention", attention, NOTED, RUN | PLAN | SWEEP | PREDICT,
        "the attention kernel (auto)",
        CHOICES({"auto", ATTENTION_AUTO}, {"native", ATTENTION_NATIVE}, {"cudnn",
        ATTENTION_CUDNN})),
    SET("deterministic", deterministic, NOTED, RUN | PLAN | SWEEP,
        "the same bits on every run (true)", DEFAULT(true)),
    SET("full_determinism", deterministic, NOTED, RUN | PLAN | SWEEP, NULL, IF_TRUE(true)),
    SET("train_batch_size", batch.total.value, BINDING, TRAIN | PLAN,
        "examples in a step: micro-batch x accumulation x ranks", RANGE(COUNT),
        THROUGH("train_batch_size")),
    SET("per_device_train_batch_size per_gpu_train_batch_size train_micro_batch_size_per_gpu",
        batch.micro.value, BINDING, TRAIN | PLAN,
        "the micro-batch (8)", RANGE(COUNT), THROUGH("train_batch_size")),
    SET("gradient_accumulation_steps", batch.accumulation.value, BINDING, TRAIN | PLAN,
        "micro-batches in a step (1)", RANGE(COUNT), THROUGH("train_batch_size")),
    SET("per_device_eval_batch_size per_gpu_eval_batch_size predict_batch_size",
        eval_batch_size, FREE, EVAL | PLAN | PREDICT,
        "examples in a batch outside training", RANGE(COUNT), REMEMBERED),
    SET("dataloader_drop_last", drop_last, BINDING, TRAIN | PLAN,
        "leave out an epoch's last, short step (false)"),
    {0},
};
/* clang-format on */
