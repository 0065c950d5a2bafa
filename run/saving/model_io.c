#include "run/saving/model_io.h"

#include <stdatomic.h>

#include "base/containers.h"
#include "base/folder.h"
#include "base/system/threads.h"
#include "model/hf/adapter/merge.h"
#include "model/hf/sentence_writer.h"
#include "model/hf/writer.h"
#include "model/tuning/patterns.h"
#include "run/saving/task_config.h"

enum { BLOCK_VALUES = 32768 }; /* elements that one thread reads at a time */

/* The part of `range` that the tensor covers; its count is not positive if there is none. */
static Range overlap(const Tensor *tensor, Range range) {
    const int64_t first = max64(tensor->offset, range.first);
    const int64_t end =
        min64(tensor->offset + tensor->rows * tensor->columns, range.first + range.count);
    return (Range){first, end - first};
}

ArrayShape array_shape(const Model *model, StateArray array) {
    const int spans = array == ARRAY_WEIGHTS ? model->span_count : model->trainable_span_count;
    ArrayShape shape = {array, NEW(Span, spans), spans, 0};
    for (int s = 0; s < shape.span_count; s++) {
        Span *span = &shape.spans[s];
        *span = model->spans[s];
        span->tensors = NEW(Tensor, span->tensor_count);
        int64_t packed = 0;
        for (int t = 0; t < span->tensor_count; t++) {
            Tensor *tensor = &span->tensors[t];
            *tensor = model->spans[s].tensors[t];
            if (array == ARRAY_MASTER && model_has_lora(model))
                adapter_rename_tensor(model, tensor);
            if (array == ARRAY_FACTORS) {
                tensor->offset = packed;
                tensor->columns += tensor->rows;
                tensor->rows = 1;
                tensor->vector = true;
            }
            packed += tensor->rows * tensor->columns;
        }
        span->count = array == ARRAY_FACTORS ? packed : span->count;
        shape.count += packed;
    }
    return shape;
}

void array_shape_free(ArrayShape *shape) {
    for (int s = 0; s < shape->span_count; s++)
        free(shape->spans[s].tensors);
    free(shape->spans);
}

typedef struct {
    const Span *spans;
    const WeightSource *source; /* one of these two */
    const Safetensors *file;
    const Piece *piece;
    atomic_bool failed;
    Error *error; /* for the first thread that fails */
} Loading;

static bool read_part(const Loading *loading, int t, Range part, float *values, Error *error) {
    const int span = loading->piece->span;
    const Tensor *tensor = &loading->spans[span].tensors[t];
    const int64_t first = part.first - tensor->offset;
    return loading->source
               ? weight_source_read(loading->source, span, t, first, part.count, values, error)
               : safetensors_read(safetensors_find(loading->file, tensor->name), first, part.count,
                                  values, error);
}

static void load_block(void *context, int64_t index, int thread) {
    Loading *loading = context;
    const Piece *piece = loading->piece;
    const Span *span = &loading->spans[piece->span];
    const int64_t done = index * BLOCK_VALUES;
    const Range range = {piece->range.first + done, min64(BLOCK_VALUES, piece->range.count - done)};

    float values[BLOCK_VALUES] = {0};
    for (int t = 0; t < span->tensor_count; t++) {
        const Range part = overlap(&span->tensors[t], range);
        Error error;
        if (part.count > 0 &&
            !read_part(loading, t, part, values + (part.first - range.first), &error) &&
            !atomic_exchange(&loading->failed, true))
            *loading->error = error;
    }
    dtype_from_floats(piece->type, values, dtype_at(piece->type, piece->values, done), range.count);
}

static bool load_piece(void *context, const Piece *piece, Error *error) {
    Loading *loading = context;
    loading->piece = piece;
    loading->error = error;
    threads_run(ceil_div(piece->range.count, BLOCK_VALUES), load_block, loading);
    return !loading->failed;
}

static bool load(Parameters *parameters, StateArray array, Loading *loading, Error *error) {
    if (!parameters_visit(parameters, &(Visitor){array, true, load_piece, loading}, error))
        return false;
    if (array == ARRAY_MASTER)
        parameters_publish(parameters);
    return true;
}

bool model_load_untrained(Parameters *parameters, const Model *model, const WeightSource *source,
                          Error *error) {
    return load(parameters, ARRAY_WEIGHTS, &(Loading){.spans = model->spans, .source = source},
                error);
}

bool model_load(Parameters *parameters, const Plan *plan, const WeightSource *source,
                Error *error) {
    Loading loading = {.spans = plan->model->spans, .source = source};
    return (!plan_trains(plan) || load(parameters, ARRAY_MASTER, &loading, error)) &&
           model_load_untrained(parameters, plan->model, source, error);
}

static bool check_tensors(const ArrayShape *shape, const Safetensors *file, Error *error) {
    for (const Span *span = shape->spans; span < shape->spans + shape->span_count; span++)
        for (const Tensor *t = span->tensors; t < span->tensors + span->tensor_count; t++) {
            const StoredTensor *stored = safetensors_find(file, t->name);
            if (!stored || !stored->readable || stored->count != t->rows * t->columns)
                return input_error(error,
                                   "%s: tensor %s is %s; resume with the model that was saved",
                                   file->path, t->name, stored ? "of another size" : "missing");
        }
    return true;
}

bool array_load(Parameters *parameters, const ArrayShape *shape, const char *path, Error *error) {
    Safetensors *file = safetensors_open(path, error);
    const bool ok =
        file && check_tensors(shape, file, error) &&
        load(parameters, shape->array, &(Loading){.spans = shape->spans, .file = file}, error);
    safetensors_close(file);
    return ok;
}

typedef struct {
    const Span *spans;
    ArrayWriter writer;
} Gathering;

static void emit_as_floats(ArrayWriter writer, DType type, const void *values, int64_t count) {
    if (type == DTYPE_F32) {
        writer.put(writer.context, values, count);
        return;
    }
    float wide[BLOCK_VALUES];
    for (int64_t done = 0; done < count; done += BLOCK_VALUES) {
        dtype_to_floats(type, dtype_at(type, values, done), wide,
                        min64(BLOCK_VALUES, count - done));
        writer.put(writer.context, wide, min64(BLOCK_VALUES, count - done));
    }
}

static bool emit_piece(void *context, const Piece *piece, Error *error) {
    const Gathering *gathering = context;
    const Span *span = &gathering->spans[piece->span];
    for (int t = 0; t < span->tensor_count && gathering->writer.put; t++) {
        const Range part = overlap(&span->tensors[t], piece->range);
        if (part.count > 0)
            emit_as_floats(gathering->writer, piece->type,
                           dtype_at(piece->type, piece->values, part.first - piece->range.first),
                           part.count);
    }
    return true;
}

void array_gather(Parameters *parameters, const ArrayShape *shape, ArrayWriter writer) {
    Gathering gathering = {shape->spans, writer};
    Error error;
    ASSERT(parameters_gather(parameters, &(Visitor){shape->array, false, emit_piece, &gathering},
                             &error));
}

static void emit_array(ArraySource source, const ArrayShape *shape, ArrayWriter writer) {
    if (source.parameters)
        array_gather(source.parameters, shape, writer);
    else if (writer.put)
        writer.put(writer.context, source.copy, shape->count);
}

static void put_in_model(void *writer, const float *values, int64_t count) {
    model_writer_put(writer, values, count);
}

static void put_in_file(void *writer, const float *values, int64_t count) {
    safetensors_put(writer, values, count);
}

bool array_save(ArraySource source, const ArrayShape *shape, const char *path, Error *error) {
    SafetensorsWriter writer;
    const bool begun = safetensors_begin(&writer, path, shape->spans, shape->span_count, error);
    emit_array(source, shape, (ArrayWriter){begun ? put_in_file : NULL, &writer});
    return begun && safetensors_commit(&writer, error);
}

/* An adapter holds a frozen tensor only if the base model cannot give it, as after adding tokens,
 * or if PEFT expects it. */
static bool saves_frozen(const Run *run, int span, int tensor) {
    const Model *model = run->model;
    return !model_has_lora(model) || !weight_source_is_from_base(run->source, span, tensor) ||
           patterns_found_in(model->tuning.lora.modules_to_save,
                             module_of(model->spans[span].tensors[tensor].name).text);
}

/* Those tensors, as an stb_ds array that the caller frees. */
static Tensor *saved_frozen_tensors(const Run *run) {
    const Model *model = run->model;
    Tensor *tensors = NULL;
    for (int s = model->trainable_span_count; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++)
            if (saves_frozen(run, s, t))
                arrput(tensors, model->spans[s].tensors[t]);
    return tensors;
}

int64_t model_saved_frozen_values(const Run *run) {
    Tensor *tensors = saved_frozen_tensors(run);
    int64_t count = 0;
    for (ptrdiff_t t = 0; t < arrlen(tensors); t++)
        count += tensors[t].rows * tensors[t].columns;
    arrfree(tensors);
    return count;
}

/* The run holds frozen tensors only in its own type, so they are copied from where they came from,
 * and lose no precision. */
static bool put_frozen(ModelWriter *writer, const Run *run, Error *error) {
    const Model *model = run->model;
    float values[BLOCK_VALUES];
    for (int s = model->trainable_span_count; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            const int64_t count = saves_frozen(run, s, t) ? tensor->rows * tensor->columns : 0;
            for (int64_t done = 0; done < count; done += BLOCK_VALUES) {
                const int64_t block = min64(BLOCK_VALUES, count - done);
                if (!weight_source_read(run->source, s, t, done, block, values, error))
                    return false;
                model_writer_put(writer, values, block);
            }
        }
    return true;
}

static ModelWriter *open_adapter(const Run *run, const ArrayShape *master, const char *folder,
                                 Error *error) {
    Tensor *frozen = saved_frozen_tensors(run);
    for (ptrdiff_t t = 0; t < arrlen(frozen); t++)
        adapter_rename_tensor(run->model, &frozen[t]);
    Span *spans = NEW(Span, master->span_count + 1);
    for (int s = 0; s < master->span_count; s++)
        spans[s] = master->spans[s];
    spans[master->span_count] = (Span){.tensors = frozen, .tensor_count = (int)arrlen(frozen)};
    const AdapterBase base = {run->paths.base_name, run->paths.base_revision,
                              run->tuning.frozen.text};
    ModelWriter *writer =
        model_writer_open_adapter(folder, run->folder, run->model, run_label_names(run), spans,
                                  master->span_count + 1, base, error);
    free(spans);
    arrfree(frozen);
    return writer;
}

bool model_save(ArraySource source, const Run *run, const Tokenizer *tokenizer, const char *folder,
                Error *error) {
    ArrayShape shape = array_shape(run->model, ARRAY_MASTER);
    ModelWriter *writer = NULL;
    if (folder)
        writer = model_has_lora(run->model) ? open_adapter(run, &shape, folder, error)
                                            : model_writer_open(folder, run->folder, run->model,
                                                                run_label_names(run), error);
    emit_array(source, &shape, (ArrayWriter){writer ? put_in_model : NULL, writer});
    array_shape_free(&shape);
    if (writer && !put_frozen(writer, run, error)) {
        model_writer_discard(writer);
        return false;
    }
    return !folder || (writer && model_writer_commit(writer, error) &&
                       sentence_modules_save(folder, run->model, run->folder->modules, error) &&
                       task_config_save(run, folder, error) &&
                       (!tokenizer || tokenizer_save(tokenizer, folder, error)));
}

bool model_save_merged(const Run *run, Error *error) {
    const Path folder = path_in(run->output_dir, MERGED_FOLDER);
    const char *adapter = run->config.do_train ? run->output_dir : run->folder->adapter->path;
    const Path task = path_in(adapter, TASK_CONFIG_FILE);
    Safetensors *trained = NULL;
    if (run->config.do_train &&
        !(trained = safetensors_open(path_in(adapter, ADAPTER_WEIGHTS_FILE).text, error)))
        return false;
    const Merge merge = {run->folder, run->model, run->source, trained, run_label_names(run)};
    const bool ok = folder_create_plain(folder.text, error) &&
                    adapter_merge(&merge, folder.text, error) &&
                    (!file_exists(task.text) ||
                     file_copy(task.text, path_in(folder.text, TASK_CONFIG_FILE).text, error)) &&
                    (!run->tokenizer || tokenizer_save(run->tokenizer, folder.text, error));
    safetensors_close(trained);
    return ok;
}
