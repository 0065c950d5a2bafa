#include "model/heads/vocabulary.h"

/* Steps through the rows of x. */
typedef struct {
    const Linear *layer;
    const void *x;
    int64_t total, capacity; /* rows of x, and of `logits` */
    int64_t first;           /* of the current chunk, whose rows are those of `call` */
    LinearCall call;
    float *logits;
} LogitChunks;

static LogitChunks push_chunks(const Pass *pass, const Linear *layer, int64_t rows, const void *x) {
    int64_t fitting = pass->model->logit_bytes / (layer->out * (int64_t)sizeof(float));
    int64_t capacity = min64(rows, max64(fitting / FAST_MULTIPLE, 1) * FAST_MULTIPLE);
    return (LogitChunks){layer, x, rows, capacity,
                         .logits = pass_push_floats(pass, capacity, layer->out)};
}

/* Moves on to the next rows and computes their logits; false when none are left. */
static bool next_chunk(const Pass *pass, LogitChunks *chunks) {
    chunks->first += chunks->call.rows;
    int64_t rows = min64(chunks->capacity, chunks->total - chunks->first);
    if (rows == 0)
        return false;
    const void *x = dtype_at(pass->model->type, chunks->x, chunks->first * chunks->layer->in);
    chunks->call = linear_call(pass, chunks->layer, rows, x);
    linear_forward(pass, &chunks->call, chunks->logits);
    return true;
}

static void chunk_loss(const Pass *pass, const LogitChunks *chunks, void *dlogits, int32_t *best) {
    int64_t vocabulary = pass->model->architecture.vocabulary;
    Loss loss = loss_op(pass, chunks->call.rows, vocabulary, chunks->logits, dlogits);
    op_cross_entropy(pass->device, &(CrossEntropy){.loss = loss,
                                                   .labels = pass->batch->labels + chunks->first,
                                                   .smoothing = pass->model->label_smoothing,
                                                   .best = best ? best + chunks->first : NULL});
}

/* The parameters' gradients are summed over the chunks in fp32, as a tied table's already is. */
static void train_on_chunks(const Pass *pass, LogitChunks *chunks) {
    const Linear *layer = chunks->layer;
    const Param table = layer->weight.parts[0];
    void *dtable = table.kind == PARAM_TIED ? NULL : param_gradient(pass, table);
    void *dbias = param_gradient(pass, linear_bias(layer));
    float *dtable_sum = dtable ? pass_push_zeros(pass, layer->out, layer->in) : NULL;
    float *dbias_sum = dbias ? pass_push_zeros(pass, 1, layer->out) : NULL;
    void *dlogits = pass_push(pass, chunks->capacity, layer->out);

    while (next_chunk(pass, chunks)) {
        chunk_loss(pass, chunks, dlogits, NULL);
        linear_backward(
            pass, &chunks->call,
            (LinearGradients){.dy = dlogits, .dx = chunks->call.x, .dweight_sum = dtable_sum});
        if (dbias)
            op_convert(pass->device, &(Convert){pass->model->type, DTYPE_F32, layer->out, dbias,
                                                dbias_sum, .add = true});
    }
    if (dtable)
        round_to_model_type(pass, layer->out * layer->in, dtable_sum, dtable);
    if (dbias)
        round_to_model_type(pass, layer->out, dbias_sum, dbias);
}

void vocabulary_loss(const Pass *pass, const Linear *layer, int64_t rows, void *x, int32_t *best) {
    int64_t mark = pass->arena->top;
    LogitChunks chunks = push_chunks(pass, layer, rows, x);
    if (pass->training)
        train_on_chunks(pass, &chunks);
    else
        while (next_chunk(pass, &chunks))
            chunk_loss(pass, &chunks, NULL, best);
    pass->arena->top = mark;
}

void vocabulary_top(const Pass *pass, const Linear *layer, int64_t rows, const void *x, int32_t k,
                    int32_t *ids, float *log_probs) {
    const int64_t mark = pass->arena->top;
    for (LogitChunks chunks = push_chunks(pass, layer, rows, x); next_chunk(pass, &chunks);)
        op_top_k(pass->device, &(TopK){.rows = chunks.call.rows,
                                       .width = pass->model->architecture.vocabulary,
                                       .stride = layer->out,
                                       .logits = chunks.logits,
                                       .k = k,
                                       .columns = ids + chunks.first * k,
                                       .scores = log_probs + chunks.first * k});
    pass->arena->top = mark;
}

void vocabulary_next_tokens(const Pass *pass, const Linear *layer, int64_t rows, const void *x,
                            const SearchState *search) {
    const int64_t mark = pass->arena->top;
    for (LogitChunks chunks = push_chunks(pass, layer, rows, x); next_chunk(pass, &chunks);)
        op_next_tokens(pass->device, &(NextTokens){.search = *search,
                                                   .first_row = chunks.first,
                                                   .rows = chunks.call.rows,
                                                   .stride = layer->out,
                                                   .logits = chunks.logits});
    pass->arena->top = mark;
}
