/* Whole runs with frozen tensors: what they save, what they take, and resuming them. */
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "run/distributed.h"
#include "run/execute.h"
#include "tests/support/model_fixture.h"
#include "tests/support/runs/ranks.h"

/* The same tensors, as flags and as shell patterns for whole names. */
#define FREEZE "--freeze_layers 1 --freeze key,output.dense.weight "
static const char FROZEN[] = "*embeddings* *layer.0.* *.key.* *.output.dense.weight";

/* Does what `./train` does, in this process, and returns the bytes that were planned. */
static Footprint planned_bytes(const char *arguments) {
    int argc;
    char **argv = split_arguments(arguments, &argc);
    Launch launch;
    Run run = run_new(INPUTS_ALL);
    CHECK(dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
    CHECK_OK(distributed_read_launch(&launch, &test_error) &&
             run_open_command(&run, COMMAND_TRAIN, argc, argv, &test_error) &&
             distributed_start(&run, &launch, true, &test_error) && run_execute(&run, &test_error));
    const Footprint footprint = run.planner.footprint;
    run_close(&run);
    return footprint;
}

/* Saves a model in `base`, and returns the arguments that go on training it. */
static const char *from_base(void) {
    const char *model = test_format("%s --device cpu --learning_rate 1e-3 --weight_decay 0.1",
                                    tiny_bert(3, 8, false));
    program_ok("%s --max_steps 2 --output_dir base", model);
    return test_format("%s --model_name_or_path base --train_batch_size 4 --max_steps 4", model);
}

static float *read_tensor(const StoredTensor *tensor) {
    CHECK(tensor);
    float *values = NEW(float, tensor->count);
    CHECK_OK(safetensors_read(tensor, 0, tensor->count, values, &test_error));
    return values;
}

static void check_only_the_trainable_moved(const char *folder) {
    Safetensors *before = safetensors_open("base/model.safetensors", &test_error);
    Safetensors *after = safetensors_open(test_format("%s/model.safetensors", folder), &test_error);
    CHECK_OK(before && after);
    CHECK_INT(after->count, before->count);
    for (const StoredTensor *tensor = before->tensors; tensor < before->tensors + before->count;
         tensor++) {
        float *old = read_tensor(tensor), *new = read_tensor(safetensors_find(after, tensor->name));
        const bool same = memcmp(old, new, (size_t)tensor->count * sizeof *old) == 0;
        if (same != name_matches(FROZEN, tensor->name))
            FAIL("%s has %s", tensor->name, same ? "not moved" : "moved");
        free(old);
        free(new);
    }
    safetensors_close(before);
    safetensors_close(after);
}

TEST(frozen_tensors_are_saved_as_they_were_loaded_even_from_16_bits) {
    const char *arguments = test_format(FREEZE "%s --bf16 --save_steps 2", from_base());
    program_ok("%s --output_dir out", arguments);
    check_only_the_trainable_moved("out");
    check_only_the_trainable_moved("out/checkpoint-2");

    Safetensors *moments = safetensors_open("out/checkpoint-2/moment-1.safetensors", &test_error);
    CHECK_OK(moments);
    CHECK(moments->count > 0);
    for (int64_t i = 0; i < moments->count; i++)
        CHECK(!name_matches(FROZEN, moments->tensors[i].name));
    safetensors_close(moments);

    program_ok("%s --resume_from_checkpoint out/checkpoint-2 --output_dir resumed "
               "--zero_optimization.offload_param.device cpu",
               arguments);
    CHECK(same_files("resumed/model.safetensors", "out/model.safetensors"));
}

TEST(a_frozen_tensor_takes_only_the_memory_of_its_weights) {
    const char *arguments =
        test_format("%s --bf16 --max_steps 1 --output_dir out --overwrite_output_dir", from_base());
    const Footprint whole = planned_bytes(arguments);
    const Footprint head = planned_bytes(test_format("%s --freeze bert", arguments));
    const int64_t *all = whole.bytes[PLACE_DEVICE], *few = head.bytes[PLACE_DEVICE];
    CHECK_INT(few[MEMORY_WEIGHTS], all[MEMORY_WEIGHTS]);
    CHECK(few[MEMORY_GRADIENTS] < all[MEMORY_GRADIENTS] / 100);
    CHECK(few[MEMORY_MASTER] < all[MEMORY_MASTER] / 100);
    CHECK(few[MEMORY_MOMENTS] < all[MEMORY_MOMENTS] / 100);
    CHECK(few[MEMORY_SAVED] < all[MEMORY_SAVED] / 10);

    const Footprint streamed = planned_bytes(
        test_format("%s --freeze bert --zero_optimization.offload_param.device cpu", arguments));
    CHECK(streamed.bytes[PLACE_DEVICE][MEMORY_WEIGHTS] < few[MEMORY_WEIGHTS]);
    CHECK(streamed.bytes[PLACE_HOST][MEMORY_WEIGHTS] > 0.99 * (double)few[MEMORY_WEIGHTS]);
}

TEST(ranks_train_what_one_does) {
    static const char *const SETTINGS[] = {
        "--zero_optimization.stage 1",
        "--zero_optimization.stage 3 --gradient_accumulation_steps 2 --accumulation_order "
        "layer_major",
        "--zero_optimization.stage 3 --zero_optimization.offload_param.device cpu"};
    const char *launcher = mpirun(2);
    const char *arguments =
        test_format(FREEZE "%s --adam_epsilon 1e-5 --overwrite_output_dir", from_base());
    program_ok("%s --output_dir one", arguments);
    for (int i = 0; i < COUNT_OF(SETTINGS); i++) {
        command_ok(command_start("ranks", 120, "%s $TRAIN %s %s --output_dir two", launcher,
                                 arguments, SETTINGS[i]));
        check_only_the_trainable_moved("two");
        CHECK_NEAR(distance_between("two", "one").tensor, 0, 1e-5);
    }
    /* Frozen weights that stay on the device are gathered once, which no step's plan counts. In the
     * last run they all stream. */
    check_planned_traffic("two", 4);
}

static void check_refused(const char *arguments, const char *flags, const char *words) {
    const Outcome outcome = program("%s %s --output_dir refused", arguments, flags);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, words);
}

TEST(what_cannot_be_frozen_is_refused) {
    const char *arguments = from_base();
    check_refused(arguments, "--freeze embeddings,layer.3", "freeze: layer.3 matches no tensor");
    check_refused(arguments, "--freeze embed", "freeze: embed matches no tensor");
    check_refused(arguments, "--freeze_layers 4", "freeze_layers is 4, but the model has 3 layers");
    check_refused(arguments, "--freeze bert,qa_outputs", "nothing to train");
}

TEST(a_checkpoint_resumes_only_with_the_same_frozen_weights) {
    const char *arguments = from_base();
    program_ok(FREEZE "%s --save_steps 2 --output_dir out", arguments);
    const char *resume = test_format("%s --resume_from_checkpoint out/checkpoint-2", arguments);
    check_refused(resume, "", "trainable tensors was");
    check_refused(resume, "--freeze_layers 1 --freeze value,output.dense.weight",
                  "trainable tensors was");
    program_ok("%s --seed 1 --max_steps 1 --output_dir other", arguments);
    check_refused(resume, FREEZE "--model_name_or_path other",
                  "the checksum of the frozen weights was");
}

TEST(the_flops_of_a_step_leave_out_what_freezing_saves) {
    const char *arguments = test_format("%s --max_steps 1 --overwrite_output_dir", from_base());
    static const char *const FLAGS[] = {"", "--freeze_layers 3", "--freeze_layers 0"};
    double flops[COUNT_OF(FLAGS)];
    for (int i = 0; i < COUNT_OF(FLAGS); i++) {
        program_ok("%s %s --output_dir out", arguments, FLAGS[i]);
        flops[i] = number_at(parse_json(read_text("out/train_results.json")), "total_flos");
    }
    CHECK_NEAR(flops[1], flops[0] / 3, 1); /* only the forward pass is left */
    CHECK_NEAR(flops[2], flops[0], 1);
}
