#include "model/hf/weight_source.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "model/hf/names.h"

/* A normal draw is one of this many equally likely quantiles, so 64 random bits make four. */
enum { QUANTILE_BITS = 16, QUANTILES = 1 << QUANTILE_BITS, DRAWS_PER_WORD = 64 / QUANTILE_BITS };

/* Where the values of one tensor come from. */
typedef struct {
    const StoredTensor *stored; /* NULL for a tensor that starts random */
    float *new_row;             /* fills the rows of added tokens, past the stored ones; or NULL */
} TensorOrigin;

struct WeightSource {
    const Model *model;
    uint64_t key;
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

static void draw(const WeightSource *source, const Tensor *tensor, int64_t first, int64_t count,
                 float *out) {
    float mean = tensor->mean, std = tensor->std;
    uint64_t key = source->key;
    for (const char *letter = tensor->name; *letter; letter++)
        key = random_at(key, (uint64_t)*letter);

    for (uint64_t at = (uint64_t)first, end = at + (uint64_t)count; at < end;) {
        uint64_t bits = random_at(key, at / DRAWS_PER_WORD) >> at % DRAWS_PER_WORD * QUANTILE_BITS;
        do {
            *out++ = mean + std * source->quantiles[bits % QUANTILES];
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

/* Leaves the origin empty for a tensor of a new head. */
static bool match(const ModelFolder *folder, const Model *model, const Tensor *tensor, bool in_head,
                  WeightSourceOptions options, TensorOrigin *origin, Error *error) {
    const StoredTensor *stored =
        hf_find_tensor(folder->weights, &folder->architecture, tensor->name);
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
                       in_head ? "set ignore_mismatched_sizes to train a new head"
                               : "use the weights and the config.json of the same model");
}

static void note_differences(const WeightSource *source, const Safetensors *files) {
    const Model *model = source->model;
    bool *used = NEW(bool, files->count);
    NameList fresh = {0}, unused = {0};
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const StoredTensor *stored = source->origins[s][t].stored;
            if (!stored)
                list_name(&fresh, model->spans[s].tensors[t].name);
            else if (stored == safetensors_find(files, stored->name)) /* and not a module's */
                used[stored - files->tensors] = true;
        }
    for (int64_t i = 0; i < files->count; i++)
        if (!used[i] && !hf_tensor_is_redundant(model, files->tensors[i].name))
            list_name(&unused, files->tensors[i].name);
    free(used);

    if (fresh.count > 0)
        log_note("%s has no such head, so these start random: %s", files->path, fresh.text);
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
    if (!options.must_be_trained)
        note_differences(source, folder->weights);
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
