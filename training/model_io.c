#include "training/model_io.h"

#include <stdatomic.h>

#include "base/threads.h"
#include "training/model_writer.h"

enum { STRETCH = 32768 }; /* elements that one thread reads at a time */

/* The part of `range` that the tensor covers; its count is not positive if there is none. */
static Range overlap(const Tensor *tensor, Range range) {
    const int64_t first = max64(tensor->offset, range.first);
    const int64_t end =
        min64(tensor->offset + tensor->rows * tensor->columns, range.first + range.count);
    return (Range){first, end - first};
}

typedef struct {
    const Model *model;
    const WeightSource *source;
    const Piece *piece;
    atomic_bool failed;
    Error *error; /* for the first thread that fails */
} Loading;

static void load_stretch(void *context, int64_t index, int thread) {
    Loading *loading = context;
    const Piece *piece = loading->piece;
    const Span *span = &loading->model->spans[piece->span];
    const int64_t done = index * STRETCH;
    const Range range = {piece->range.first + done, min64(STRETCH, piece->range.count - done)};

    float values[STRETCH] = {0};
    for (int t = 0; t < span->tensor_count; t++) {
        const Range part = overlap(&span->tensors[t], range);
        Error error;
        if (part.count > 0 &&
            !source_read(loading->source, piece->span, t, part.first - span->tensors[t].offset,
                         part.count, values + (part.first - range.first), &error) &&
            !atomic_exchange(&loading->failed, true))
            *loading->error = error;
    }
    dtype_from_floats(piece->type, values, dtype_at(piece->type, piece->values, done), range.count);
}

static bool load_piece(void *context, const Piece *piece, Error *error) {
    Loading *loading = context;
    loading->piece = piece;
    loading->error = error;
    threads_run(ceil_div(piece->range.count, STRETCH), load_stretch, loading);
    return !loading->failed;
}

bool model_load(Parameters *parameters, const Setup *setup, const WeightSource *source,
                Error *error) {
    Loading loading = {.model = setup->model, .source = source};
    const StateArray array = setup_trains(setup) ? ARRAY_MASTER : ARRAY_WEIGHTS;
    if (!parameters_visit(parameters, &(Visitor){array, true, load_piece, &loading}, error))
        return false;
    if (array == ARRAY_MASTER)
        parameters_publish(parameters);
    return true;
}

typedef struct {
    const Model *model;
    ModelWriter *writer; /* NULL on other ranks, and when it could not be opened */
} Saving;

static bool save_piece(void *context, const Piece *piece, Error *error) {
    const Saving *saving = context;
    const Span *span = &saving->model->spans[piece->span];
    for (int t = 0; t < span->tensor_count && saving->writer; t++) {
        const Range part = overlap(&span->tensors[t], piece->range);
        if (part.count > 0)
            model_writer_put(saving->writer,
                             (const float *)piece->values + (part.first - piece->range.first),
                             part.count);
    }
    return true;
}

bool model_save(Parameters *parameters, const Job *job, const Ranks *ranks, const char *folder,
                Error *error) {
    Saving saving = {.model = job->model};
    if (ranks->rank == 0)
        saving.writer =
            model_writer_open(folder, job->folder, job->model, job_label_names(job), error);
    ASSERT(
        parameters_gather(parameters, &(Visitor){ARRAY_MASTER, false, save_piece, &saving}, error));
    if (ranks->rank > 0)
        return true;
    return saving.writer && model_writer_commit(saving.writer, error) &&
           (!job->tokenizer || tokenizer_save(job->tokenizer, folder, error));
}
