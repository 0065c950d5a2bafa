/* one_batch JOB
 *
 * Runs one batch through the engine, and prints the result as JSON: the evaluation
 * loss and the head's output, then the training loss and every gradient; or, when the job has
 * `max_tokens`, what the model generates. Dropout is off unless the job has `dropout`, and then its
 * masks are printed too. tests/reference/conftest.py writes the jobs.
 * BALLAST_DEVICE=cuda runs them on the GPU. */
#include <string.h>

#include "base/containers.h"
#include "base/json_writer.h"
#include "model/heads/head.h"
#include "run/saving/model_io.h"
#include "tests/support/dropout_recorder.h"
#include "training/engine.h"

static Error error;

static void require(bool ok) {
    if (!ok)
        fatal_error("%s", error.message);
}

static double number(const Json *object, const char *key, double fallback) {
    double value;
    return json_to_double(json_get(object, key), &value) ? value : fallback;
}

static int32_t whole(const Json *object, const char *key, int32_t fallback) {
    return (int32_t)number(object, key, fallback);
}

/* NULL when the key is absent. Free it with arrfree. */
static int32_t *list(const Json *object, const char *key) {
    const Json *items = json_get(object, key);
    int32_t *values = NULL;
    for (size_t i = 0; items && i < items->length; i++) {
        int64_t value;
        ASSERT(json_to_int(&items->items[i], &value));
        arrput(values, (int32_t)value);
    }
    return values;
}

static Example read_example(const Json *row) {
    int32_t *ids = list(row, "ids"), *targets = list(row, "targets"), *types = list(row, "types");
    uint8_t *narrow_types = NULL;
    for (ptrdiff_t i = 0; i < arrlen(types); i++)
        arrput(narrow_types, (uint8_t)types[i]);
    arrfree(types);
    return (Example){.length = (int32_t)arrlen(ids),
                     .ids = ids,
                     .types = narrow_types,
                     .target_length = (int32_t)arrlen(targets),
                     .targets = targets,
                     .masked = list(row, "masked"),
                     .start = whole(row, "start", 0),
                     .end = whole(row, "end", 0),
                     .label = whole(row, "label", 0),
                     .value = (float)number(row, "label", 0)};
}

static void free_example(Example *example) {
    arrfree(example->ids);
    arrfree(example->types);
    arrfree(example->targets);
    arrfree(example->masked);
}

static const HeadKind *head_of(const char *task) {
    static const struct {
        const char *task;
        const HeadKind *head;
    } HEADS[] = {
        {"qa", &QA_HEAD}, {"mlm", &MASKED_LM_HEAD}, {"classification", &CLASSIFICATION_HEAD}};
    for (int i = 0; i < COUNT_OF(HEADS); i++)
        if (strcmp(task, HEADS[i].task) == 0)
            return HEADS[i].head;
    fatal_error("no head for the task %s", task);
}

static Model *make_model(const Json *job, ModelFolder *folder) {
    DType type = DTYPE_F32;
    while (type < DTYPE_BF16 && strcmp(dtype_name(type), json_text(json_get(job, "type"))) != 0)
        type++;

    if (!json_get(job, "dropout"))
        architecture_set_dropout(&folder->architecture, 0);
    ModelOptions options = {.type = type,
                            .label_smoothing = (float)number(job, "label_smoothing", 0)};
    if (folder->adapter)
        options.tuning.lora = folder->adapter->lora;
    if (!is_encoder_decoder(&folder->architecture))
        options.head = head_of(json_text(json_get(job, "task")));
    Model *model = model_new(&folder->architecture, &options, &error);
    require(model);
    model->logit_bytes = (int64_t)number(job, "logit_bytes", (double)model->logit_bytes);
    return model;
}

static void put_evaluation(JsonWriter *out, Engine *engine, const Model *model,
                           const Example *examples, const BatchShape *shape) {
    engine_evaluate(engine, examples, shape->sequences);
    const void *output = engine_output(engine);
    int64_t count = model->units[model->unit_count - 1].output_bytes(model, shape) / 4;
    json_put_int(out, "stride", model_logit_stride(model));
    json_begin_array(out, "output");
    for (int64_t i = 0; i < count; i++)
        json_put_double(out, NULL,
                        model->head == &MASKED_LM_HEAD ? (double)((const int32_t *)output)[i]
                                                       : ((const float *)output)[i]);
    json_end(out);
    json_put_double(out, "eval_loss", engine_take_loss(engine) / (double)shape->labels);
}

static bool keep_piece(void *context, const Piece *piece, Error *unused) {
    float **spans = context;
    dtype_to_floats(piece->type, piece->values, spans[piece->span] + piece->range.first,
                    piece->range.count);
    return true;
}

static void put_tensors(JsonWriter *out, const Span *span, const float *values) {
    for (const Tensor *t = span->tensors; t < span->tensors + span->tensor_count; t++) {
        json_begin_array(out, t->name);
        for (int64_t i = 0; i < t->rows * t->columns; i++)
            json_put_double(out, NULL, values[t->offset + i]);
        json_end(out);
    }
}

/* After one step of Adam with a first beta of 0, the first moment is the unscaled gradient. */
static void put_gradients(JsonWriter *out, Device *device, Engine *engine, const Model *model,
                          const Example *examples, const BatchShape *shape, double loss_scale) {
    Parameters *parameters = engine_parameters(engine);
    OptimizerSettings adam = optimizer_defaults(RULE_ADAMW);
    adam.betas[0] = 0;
    const StepScalars scalars = {rule_for_update(&adam, 0, 1), loss_scale,
                                 (float)(loss_scale / (double)shape->labels)};
    parameters_set_scalars(parameters, &scalars);

    dropout_recorder_start(device, model, examples, shape, out, "dropouts");
    engine_forward(engine, examples, shape->sequences, 1);
    engine_backward(engine, (MicroStep){true, true});
    dropout_recorder_stop(device);
    parameters_update(parameters, 0);
    json_put_double(out, "loss", parameters_grad_stats(parameters).loss / (double)shape->labels);

    float **spans = NEW(float *, model->span_count);
    for (int s = 0; s < model->span_count; s++)
        spans[s] = NEW(float, model->spans[s].count);
    require(parameters_visit(parameters,
                             &(Visitor){ARRAY_MOMENT_1, false, keep_piece, (void *)spans}, &error));
    json_begin_object(out, "gradients");
    for (int s = 0; s < model->span_count; s++) {
        if (!model_span_is_frozen(model, s))
            put_tensors(out, &model->spans[s], spans[s]);
        free(spans[s]);
    }
    json_end(out);
    free((void *)spans);
}

static void put_generated(JsonWriter *out, Engine *engine, const Plan *plan,
                          const Example *examples, int32_t count) {
    int64_t most = plan->search.max_tokens;
    int32_t *ids = NEW(int32_t, count * most), *lengths = NEW(int32_t, count);
    for (int32_t first = 0; first < count; first += plan->eval_batch)
        engine_generate(engine, examples + first, (int32_t)min64(plan->eval_batch, count - first),
                        ids + first * most, lengths + first, NULL);
    json_begin_array(out, "generated");
    for (int32_t e = 0; e < count; e++) {
        json_begin_array(out, NULL);
        for (int32_t i = 0; i < lengths[e]; i++)
            json_put_int(out, NULL, ids[e * most + i]);
        json_end(out);
    }
    json_end(out);
    free(ids);
    free(lengths);
}

static void run(const Json *job, const Model *model, const WeightSource *source,
                const Example *examples, int32_t count) {
    BatchShape shape = batch_measure(model, examples, count);
    SearchOptions search = {.beams = whole(job, "beams", 1),
                            .max_tokens = whole(job, "max_tokens", 0),
                            .length_penalty = (float)number(job, "length_penalty", 1),
                            .early_stopping = whole(job, "early_stopping", 0)};
    Partition *partition = partition_new(model->spans, model->span_count, 1, RULE_ADAMW);
    Plan plan = {.model = model,
                 .partition = partition,
                 .ranks = &(Ranks){.count = 1, .local_count = 1},
                 .rule = RULE_ADAMW,
                 .share = search.max_tokens ? 0 : count,
                 .micro_batch = search.max_tokens ? 0 : count,
                 .longest = {shape.longest, shape.longest_target},
                 .eval_batch = whole(job, "batch", count),
                 .eval_longest = {shape.longest, shape.longest_target},
                 .search = search};

    const char *device_name = getenv("BALLAST_DEVICE");
    bool cuda = device_name && strcmp(device_name, "cuda") == 0;
    Device *device = device_open(cuda ? DEVICE_CUDA : DEVICE_CPU, &error);
    require(device);
    Engine *engine = engine_new(device, &plan, &error);
    require(engine && model_load(engine_parameters(engine), &plan, source, &error));

    JsonWriter out = {.stream = stdout};
    json_begin_object(&out, NULL);
    if (search.max_tokens) {
        put_generated(&out, engine, &plan, examples, count);
    } else {
        put_evaluation(&out, engine, model, examples, &shape);
        put_gradients(&out, device, engine, model, examples, &shape, number(job, "loss_scale", 1));
    }
    json_end(&out);

    engine_free(engine);
    device_close(device);
    partition_free(partition);
}

int main(int argc, char **argv) {
    if (argc != 2)
        fatal_error("usage: one_batch JOB");
    Json *job = json_load(argv[1], JSON_STRICT, &error);
    require(job);
    const char *path = json_text(json_get(job, "model"));
    const char *adapter = json_text(json_get(job, "adapter"));
    ModelFolder *folder = adapter ? model_folder_open_adapter(adapter, path, NULL, &error)
                                  : model_folder_open(path, NULL, &error);
    require(folder);
    Model *model = make_model(job, folder);
    WeightSource *source = weight_source_open(folder, model, (WeightSourceOptions){0}, &error);
    require(source);

    const Json *rows = json_get(job, "examples");
    Example *examples = NEW(Example, rows->length);
    for (size_t i = 0; i < rows->length; i++) {
        examples[i] = read_example(&rows->items[i]);
        examples[i].key = random_at(1, i);
    }
    run(job, model, source, examples, (int32_t)rows->length);

    for (size_t i = 0; i < rows->length; i++)
        free_example(&examples[i]);
    free(examples);
    weight_source_close(source);
    model_free(model);
    model_folder_close(folder);
    json_free(job);
    return fflush(stdout) == 0 ? EXIT_DONE : EXIT_FAILED;
}
