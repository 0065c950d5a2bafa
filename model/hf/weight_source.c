#include "model/hf/weight_source.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/system/threads.h"
#include "model/hf/names.h"
#include "model/tuning/patterns.h"

/* A normal draw is one of this many equally likely quantiles, so 64 random bits make four. */
enum { QUANTILE_BITS = 16, QUANTILES = 1 << QUANTILE_BITS, DRAWS_PER_WORD = 64 / QUANTILE_BITS };

/* Where the values of one tensor come from. */
typedef struct {
    const StoredTensor *stored; /* NULL for a tensor that starts random */
    float *new_row;             /* fills the rows of added tokens, past the stored ones; or NULL */
    bool is_from_base;
} TensorOrigin;

struct WeightSource {
    const Model *model;
    uint64_t key;
    bool is_random;         /* the base model has no files, and is drawn from the key */
    TensorOrigin **origins; /* by span and tensor */
    float quantiles[QUANTILES];
};

/* Newton's method on the normal distribution, each quantile starting from its neighbour. A
 * `cutoff` above 0 truncates the distribution there. */
static void fill_quantiles(float *quantiles, double cutoff) {
    const double cut = cutoff > 0 ? erfc(cutoff / M_SQRT2) / 2 : 0;
    double x = 0;
    for (int i = QUANTILES / 2; i < QUANTILES; i++) {
        double tail = cut + (1 - 2 * cut) * (QUANTILES - i - 0.5) / QUANTILES, step;
        do {
            step = (erfc(x / M_SQRT2) / 2 - tail) * sqrt(2 * M_PI) * exp(x * x / 2);
            x += step;
        } while (fabs(step) > 1e-6);
        quantiles[i] = (float)x;
        quantiles[QUANTILES - 1 - i] = (float)-x;
    }
}

/* Of the uniform distribution with a mean of 0 and a standard deviation of 1. */
static float uniform_quantile(uint64_t index) {
    return sqrtf(3) * ((float)(2 * index + 1) / QUANTILES - 1);
}

static uint64_t key_of_name(uint64_t key, const char *name) {
    for (; *name; name++)
        key = random_at(key, (uint64_t)*name);
    return key;
}

static void draw(const WeightSource *source, const Tensor *tensor, int64_t first, int64_t count,
                 float *out) {
    float mean = tensor->mean, std = tensor->std;
    const uint64_t key = key_of_name(source->key, tensor->name);

    for (uint64_t at = (uint64_t)first, end = at + (uint64_t)count; at < end;) {
        uint64_t bits = random_at(key, at / DRAWS_PER_WORD) >> at % DRAWS_PER_WORD * QUANTILE_BITS;
        do {
            const uint64_t quantile = bits % QUANTILES;
            *out++ = mean + std * (tensor->uniform ? uniform_quantile(quantile)
                                                   : source->quantiles[quantile]);
            bits >>= QUANTILE_BITS;
        } while (++at % DRAWS_PER_WORD != 0 && at < end);
    }
}

static int64_t row_length(const StoredTensor *stored) {
    return stored->count / stored->shape[0];
}

bool weight_source_read(const WeightSource *source, int span, int tensor, int64_t first,
                        int64_t count, float *out, Error *error) {
    const TensorOrigin *origin = &source->origins[span][tensor];
    const StoredTensor *stored = origin->stored;
    if (!stored) {
        draw(source, &source->model->spans[span].tensors[tensor], first, count, out);
        return true;
    }
    const int64_t in_file = max64(0, min64(count, stored->count - first));
    for (int64_t i = in_file; i < count; i++)
        out[i] = origin->new_row[(first + i) % row_length(stored)];
    return in_file == 0 || safetensors_read(stored, first, in_file, out, error);
}

bool weight_source_is_from_base(const WeightSource *source, int span, int tensor) {
    return source->is_random || source->origins[span][tensor].is_from_base;
}

/* The checksum of one frozen tensor, which is the sum of those of its blocks. */
typedef struct {
    const WeightSource *source;
    int span, tensor;
    _Atomic uint64_t sum;
    atomic_bool failed;
    Error *error; /* for the first thread that fails */
} Summing;

enum { SUMMED_BLOCK = 32768 };

static void sum_block(void *context, int64_t block, int thread) {
    Summing *summing = context;
    const Tensor *tensor = &summing->source->model->spans[summing->span].tensors[summing->tensor];
    const int64_t first = block * SUMMED_BLOCK;
    const int64_t count = min64(SUMMED_BLOCK, tensor->rows * tensor->columns - first);
    float values[SUMMED_BLOCK];
    Error error;
    if (weight_source_read(summing->source, summing->span, summing->tensor, first, count, values,
                           &error))
        summing->sum +=
            random_at(key_of_name((uint64_t)block, tensor->name),
                      crc32_z(0, (const Bytef *)values, (size_t)count * sizeof *values));
    else if (!atomic_exchange(&summing->failed, true))
        *summing->error = error;
}

bool weight_source_frozen_checksum(const WeightSource *source, FrozenChecksum *checksum,
                                   Error *error) {
    const Model *model = source->model;
    Summing summing = {.source = source, .error = error};
    for (summing.span = model->trainable_span_count; summing.span < model->span_count;
         summing.span++) {
        const Span *span = &model->spans[summing.span];
        for (summing.tensor = 0; summing.tensor < span->tensor_count; summing.tensor++) {
            const Tensor *tensor = &span->tensors[summing.tensor];
            threads_run(ceil_div(tensor->rows * tensor->columns, SUMMED_BLOCK), sum_block,
                        &summing);
        }
    }
    (void)snprintf(checksum->text, sizeof checksum->text, "%" PRId64 " values, %016" PRIx64,
                   model_parameters(model) - model_trainable_parameters(model),
                   (uint64_t)summing.sum);
    return !summing.failed;
}

/* As in resize_token_embeddings, an added token starts as the mean of the others, so that the model
 * gives the old tokens nearly the probabilities that it gave them before. Its bias starts at 0. */
static bool compute_new_row(TensorOrigin *origin, Error *error) {
    enum { PIECE = 8192 };
    const StoredTensor *stored = origin->stored;
    const int64_t width = row_length(stored);
    double *sums = NEW(double, width);
    bool ok = true;
    for (int64_t first = 0, column = 0; ok && stored->rank > 1 && first < stored->count;
         first += PIECE) {
        float values[PIECE];
        const int64_t count = min64(PIECE, stored->count - first);
        ok = safetensors_read(stored, first, count, values, error);
        for (int64_t i = 0; ok && i < count; i++) {
            sums[column] += values[i];
            column = column + 1 < width ? column + 1 : 0;
        }
    }
    origin->new_row = NEW(float, width);
    for (int64_t column = 0; column < width; column++)
        origin->new_row[column] = (float)(sums[column] / (double)stored->shape[0]);
    free(sums);
    return ok;
}

typedef struct {
    char text[24 * SAFETENSORS_MAX_RANK];
} ShapeText;

static ShapeText shape_text(const int64_t *shape, int rank) {
    ShapeText out = {"["};
    size_t length = 1;
    for (int i = 0; i < rank; i++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                                   i ? ", " : "", shape[i]);
    out.text[length] = ']';
    return out;
}

/* The first few of some names, for a note. */
typedef struct {
    int64_t count;
    char text[512];
} NameList;

static void list_name(NameList *list, const char *name) {
    enum { SHOWN = 4 };
    size_t length = strlen(list->text);
    if (list->count <= SHOWN)
        (void)snprintf(list->text + length, sizeof list->text - length, "%s%.100s",
                       list->count ? ", " : "", list->count < SHOWN ? name : "...");
    list->count++;
}

/* Leaves the origin empty for a tensor of a new head or a new adapter. */
static bool match(const ModelFolder *folder, const Model *model, const Tensor *tensor, bool in_head,
                  WeightSourceOptions options, TensorOrigin *origin, Error *error) {
    const StoredTensor *adapted =
        hf_find_in_adapter(folder->adapter ? folder->adapter->weights : NULL,
                           folder->architecture.family, tensor->name);
    const StoredTensor *stored =
        adapted ? adapted : hf_find_tensor(folder->weights, &folder->architecture, tensor->name);
    if (!folder->adapter && is_adapter_tensor(tensor->name))
        return true;
    int64_t shape[TENSOR_MOST_RANK];
    const int rank = tensor_shape(tensor, shape);

    if (!stored && sentence_modules_find(folder->modules, tensor->name, &stored) && !stored)
        return input_error(error,
                           "%s: no weights for %s; copy that module's folder again, with its "
                           "model.safetensors or pytorch_model.bin",
                           folder->modules->path, tensor->name);
    if (!stored && in_head && options.must_be_trained)
        return input_error(
            error,
            "%s has no %s, so the model was not trained for this task; train it first, or set task",
            folder->weights->path, tensor->name);
    if (!stored)
        return in_head || input_error(error,
                                      "%s: no tensor %s, which %s calls for; use the weights "
                                      "and the config of the same model",
                                      folder->weights->path, tensor->name, folder->config_path);
    if (!stored->readable)
        return input_error(error, "%s: tensor %s is %.20s; save the model as fp32, fp16 or bf16",
                           stored->path, stored->name, stored->type_name);
    if (stored->rank == rank && memcmp(stored->shape, shape, (size_t)rank * sizeof *shape) == 0) {
        origin->stored = stored;
        origin->is_from_base = !adapted;
        return true;
    }
    /* A tensor with a row for each token lacks the rows of those that were added. */
    if (stored->rank == rank && stored->shape[0] == folder->architecture.vocabulary &&
        shape[0] == model->architecture.vocabulary &&
        (rank == 1 || (rank == 2 && stored->shape[1] == shape[1]))) {
        origin->stored = stored;
        return compute_new_row(origin, error);
    }
    if (in_head && options.ignore_mismatched_sizes)
        return true;
    return input_error(error, "%s: tensor %s is %s, but the model needs %s; %s", stored->path,
                       stored->name, shape_text(stored->shape, stored->rank).text,
                       shape_text(shape, rank).text,
                       in_head   ? "set ignore_mismatched_sizes to train a new head"
                       : adapted ? "give the adapter's own base as base_model_name_or_path"
                                 : "use the weights and the config.json of the same model");
}

static void note_new_heads(const WeightSource *source, const char *path) {
    const Model *model = source->model;
    NameList fresh = {0};
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const char *name = model->spans[s].tensors[t].name;
            if (!source->origins[s][t].stored && !is_adapter_tensor(name))
                list_name(&fresh, name);
        }
    if (fresh.count > 0)
        log_note("%s has no such head, so these start random: %s", path, fresh.text);
}

/* `prefix` starts every name in the files. */
static void note_unused(const WeightSource *source, const Safetensors *files, const char *prefix) {
    const Model *model = source->model;
    bool *used = NEW(bool, files->count);
    NameList unused = {0};
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const StoredTensor *stored = source->origins[s][t].stored;
            if (stored &&
                stored == safetensors_find(files, stored->name)) /* and not another file's */
                used[stored - files->tensors] = true;
        }
    for (int64_t i = 0; i < files->count; i++) {
        const char *name = files->tensors[i].name;
        if (!used[i] && !hf_tensor_is_redundant(model, name + strnlen(name, strlen(prefix))))
            list_name(&unused, name);
    }
    free(used);
    if (unused.count > 0)
        log_note("this task does not use %" PRId64 " of the tensors in %s: %s", unused.count,
                 files->path, unused.text);
}

/* Whether the span is of a head that the files need not have. */
static bool is_new_head(const Model *model, int span) {
    const Unit *head = model_head_unit(model);
    return model->head != model->architecture.family->pretrained_head &&
           (span == head->trainable_span || span == head->frozen_span);
}

static bool match_all(WeightSource *source, const ModelFolder *folder, WeightSourceOptions options,
                      Error *error) {
    const Model *model = source->model;
    if (!folder->weights)
        return input_error(error,
                           "%s has no model.safetensors or pytorch_model.bin; to start from random "
                           "weights, give it as config_name instead",
                           folder->path);

    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++)
            if (!match(folder, model, &model->spans[s].tensors[t], is_new_head(model, s), options,
                       &source->origins[s][t], error))
                return false;
    if (options.must_be_trained)
        return true;
    const Safetensors *files = folder->adapter ? folder->adapter->weights : folder->weights;
    note_new_heads(source, files->path);
    note_unused(source, files, folder->adapter ? ADAPTER_TENSOR_PREFIX : "");
    return true;
}

static bool check_random_start(const ModelFolder *folder, Error *error) {
    const Family *family = folder->architecture.family;
    ConfigReader reader = {.config = folder->config, .path = folder->config_path, .error = error};
    if (family->check_random_start)
        family->check_random_start(&reader);
    return !reader.failed;
}

WeightSource *weight_source_open(const ModelFolder *folder, const Model *model,
                                 WeightSourceOptions options, Error *error) {
    WeightSource *source = NEW(WeightSource, 1);
    source->model = model;
    source->is_random = !folder->path;
    source->key = random_at(options.seed, RANDOM_WEIGHTS);
    source->origins = NEW(TensorOrigin *, model->span_count);
    for (int s = 0; s < model->span_count; s++)
        source->origins[s] = NEW(TensorOrigin, model->spans[s].tensor_count);
    fill_quantiles(source->quantiles, model->architecture.init_cutoff);

    if (folder->path ? match_all(source, folder, options, error)
                     : check_random_start(folder, error))
        return source;
    weight_source_close(source);
    return NULL;
}

void weight_source_close(WeightSource *source) {
    if (!source)
        return;
    for (int s = 0; s < source->model->span_count; s++) {
        for (int t = 0; t < source->model->spans[s].tensor_count; t++)
            free(source->origins[s][t].new_row);
        free(source->origins[s]);
    }
    free((void *)source->origins);
    free(source);
}
