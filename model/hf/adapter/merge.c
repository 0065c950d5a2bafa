#include "model/hf/adapter/merge.h"

#include <string.h>

#include "backend/cpu/vector.h"
#include "base/alloc.h"
#include "base/system/threads.h"
#include "model/hf/names.h"
#include "model/hf/sentence_writer.h"
#include "model/hf/writer.h"
#include "model/tuning/patterns.h"

/* The model's spans without their adapters. Free each one's tensors, and then the list. */
static Span *spans_without_adapters(const Model *model) {
    Span *spans = NEW(Span, model->span_count);
    for (int s = 0; s < model->span_count; s++) {
        spans[s].tensors = NEW(Tensor, model->spans[s].tensor_count);
        for (int t = 0; t < model->spans[s].tensor_count; t++)
            if (!is_adapter_tensor(model->spans[s].tensors[t].name))
                spans[s].tensors[spans[s].tensor_count++] = model->spans[s].tensors[t];
    }
    return spans;
}

/* Leaves `*values` NULL if the model has no such tensor. The caller frees them. */
static bool read_whole(const Merge *merge, const char *name, float **values, Error *error) {
    const Model *model = merge->model;
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            if (strcmp(tensor->name, name) != 0)
                continue;
            const int64_t count = tensor->rows * tensor->columns;
            const StoredTensor *newer =
                hf_find_in_adapter(merge->trained, model->architecture.family, name);
            *values = NEW(float, count);
            return newer ? safetensors_read(newer, 0, count, *values, error)
                         : weight_source_read(merge->source, s, t, 0, count, *values, error);
        }
    return true;
}

typedef struct {
    float *weight, *a, *b;
    int64_t in, rank;
    float scale;
} Product;

/* The small terms are summed first, so that the weight is rounded once. */
static void add_to_row(void *context, int64_t row, int thread) {
    const Product *product = context;
    float *sum = NEW(float, product->in);
    for (int64_t k = 0; k < product->rank; k++)
        vector_add_scaled(sum, product->a + k * product->in, product->b[row * product->rank + k],
                          product->in);
    vector_add_scaled(product->weight + row * product->in, sum, product->scale, product->in);
    free(sum);
}

static bool put_merged(const Merge *merge, const Tensor *tensor, ModelWriter *writer,
                       Error *error) {
    const LoraSettings *lora = &merge->model->tuning.lora;
    const NamePattern module = module_of(tensor->name);
    char *a = xformat("%s." LORA_A ".weight", module.text);
    char *b = xformat("%s." LORA_B ".weight", module.text);
    Product product = {.in = tensor->columns, .rank = lora->rank, .scale = (float)lora_scale(lora)};
    const bool ok = read_whole(merge, tensor->name, &product.weight, error) &&
                    (tensor->vector || (read_whole(merge, a, &product.a, error) &&
                                        read_whole(merge, b, &product.b, error)));
    if (ok && product.a)
        threads_run(tensor->rows, add_to_row, &product);
    if (ok)
        model_writer_put(writer, product.weight, tensor->rows * tensor->columns);
    free(product.weight);
    free(product.a);
    free(product.b);
    free(a);
    free(b);
    return ok;
}

static bool write_plain(const Merge *merge, const Model *plain, const char *path, Error *error) {
    ModelWriter *writer = model_writer_open(path, merge->original, plain, merge->labels, error);
    if (!writer)
        return false;
    for (const Span *span = plain->spans; span < plain->spans + plain->span_count; span++)
        for (int t = 0; t < span->tensor_count; t++)
            if (!put_merged(merge, &span->tensors[t], writer, error)) {
                model_writer_discard(writer);
                return false;
            }
    return model_writer_commit(writer, error) &&
           sentence_modules_save(path, plain, merge->original->modules, error);
}

bool adapter_merge(const Merge *merge, const char *path, Error *error) {
    Model plain = *merge->model; /* only for the writers, which read no unit */
    plain.tuning = (Tuning){0};
    plain.spans = spans_without_adapters(merge->model);
    const bool ok = write_plain(merge, &plain, path, error);
    for (int s = 0; s < plain.span_count; s++)
        free(plain.spans[s].tensors);
    free(plain.spans);
    return ok;
}
