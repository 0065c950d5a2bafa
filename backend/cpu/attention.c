/* Attention, with one head of one sequence as the work of a thread. Scores exist for a band of
 * queries at a time, and the backward pass computes them again. */
#include <math.h>

#include "backend/cpu/disentangled.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/tile.h"
#include "backend/cpu/vector.h"
#include "base/alloc.h"
#include "base/system/threads.h"

enum { BAND = 128 }; /* queries */

/* One head of one sequence. */
typedef struct {
    const Attention *op;
    int32_t number;
    int64_t first_query, queries, first_key, keys;
    int64_t q_stride, kv_stride, out_stride;
    Tile k, v;
    Tile position_keys, position_queries; /* for the distances in this sequence */
    float *bias;                          /* this head's column of the table, if there is one */
    float *room;                          /* free scratch */
} Head;

/* A band of the head's queries, with their scores for every key that any of them sees. */
typedef struct {
    int64_t first; /* in the sequence */
    int64_t row;   /* in the batch */
    int64_t key;   /* in the sequence: the first of those keys */
    Tile q, scores;
    float *room;
} Band;

static int64_t distances(const Attention *op) {
    return op->bias ? 2 * (int64_t)op->longest_k - 1 : 0;
}

static int64_t head_at(const Head *head, int64_t row, int64_t stride) {
    return row * stride + (int64_t)head->number * head->op->head_size;
}

/* The rows of a table of positions that a sequence with this many keys reads. */
static int64_t table_rows(const void *table, int64_t keys) {
    return table ? 2 * keys - 1 : 0;
}

static Tile table_load(Head *head, const void *table) {
    const Attention *op = head->op;
    Tile room = tile_take(&head->room, table_rows(table, head->keys), op->head_size);
    int64_t at = head_at(head, op->longest_k - head->keys, op->positions.stride);
    return table ? tile_load(room, op->type, table, at, op->positions.stride) : room;
}

static Head head_load(const Attention *op, int32_t sequence, int32_t number) {
    int64_t size = op->head_size, width = op->heads * size;
    Head head = {.op = op,
                 .number = number,
                 .first_query = op->q_offsets[sequence],
                 .queries = op->q_offsets[sequence + 1] - op->q_offsets[sequence],
                 .first_key = op->k_begin[sequence],
                 .keys = op->k_end[sequence] - op->k_begin[sequence],
                 .q_stride = stride_or(op->q_stride, width),
                 .kv_stride = stride_or(op->kv_stride, width),
                 .out_stride = width};
    /* This is enough for the backward pass, in which each array has its gradient beside it. */
    head.room =
        thread_floats(2 * (distances(op) + 2 * head.keys * size + BAND * (2 * size + head.keys)) +
                      (is_disentangled(op) ? 4 * head.keys * size + DISENTANGLED_ROOM : 0));

    int64_t at = head_at(&head, head.first_key, head.kv_stride);
    head.k = tile_load(tile_take(&head.room, head.keys, size), op->type, op->k, at, head.kv_stride);
    head.v = tile_load(tile_take(&head.room, head.keys, size), op->type, op->v, at, head.kv_stride);
    head.position_keys = table_load(&head, op->positions.keys);
    head.position_queries = table_load(&head, op->positions.queries);
    head.bias = tile_take(&head.room, 1, distances(op)).at;
    for (int64_t i = 0; i < distances(op); i++)
        head.bias[i] = op->bias[i * op->heads + number];
    return head;
}

/* The key at distance 0 from a query. */
static int64_t own_key(const Head *head, int64_t query) {
    return query + head->keys - head->queries;
}

static int64_t first_key_seen(const Head *head, int64_t query) {
    return head->op->window ? max64(own_key(head, query) - head->op->window, 0) : 0;
}

static int64_t end_of_keys_seen(const Head *head, int64_t query) {
    const Attention *op = head->op;
    if (op->causal)
        return own_key(head, query) + 1;
    return op->window ? min64(own_key(head, query) + op->window + 1, head->keys) : head->keys;
}

static int64_t bias_row(const Head *head, int64_t query, int64_t key) {
    return head->op->longest_k - 1 + key - own_key(head, query);
}

/* The rows of k, v or their gradients that go with the band's scores. */
static Tile band_keys(const Band *band, Tile tile) {
    return tile_rows(tile, band->key, band->scores.columns);
}

/* The same for a table of positions that has distance 0 in its middle. */
static Tile band_distances(const Band *band, Tile table) {
    int64_t last = band->first + band->scores.rows - 1;
    return table.rows ? tile_rows(table, table.rows / 2 - last, table.rows / 2 + last + 1) : table;
}

static DisentangledTiles band_operands(const Head *head, const Band *band) {
    return (DisentangledTiles){band->q, head->k, band_distances(band, head->position_keys),
                               band_distances(band, head->position_queries)};
}

/* Applies dropout to a row of the shape of the band's scores, for its query `i`. */
static void band_dropout(const Head *head, const Band *band, int64_t i, float *row) {
    vector_dropout_from(row, head->op->dropout, band->row + i, head->number, band->key,
                        band->scores.columns);
}

static float *log_sum_of(const Head *head, int64_t row) {
    return &head->op->log_sums[head->number * head->op->q_rows + row];
}

static Band band_score(const Head *head, int64_t first) {
    const Attention *op = head->op;
    Band band = {.first = first,
                 .row = head->first_query + first,
                 .key = first_key_seen(head, first),
                 .room = head->room};
    int64_t queries = min64(BAND, head->queries - first),
            keys = end_of_keys_seen(head, first + queries - 1) - band.key;
    band.q = tile_load(tile_take(&band.room, queries, op->head_size), op->type, op->q,
                       head_at(head, band.row, head->q_stride), head->q_stride);
    band.scores = tile_take(&band.room, queries, keys);
    tile_multiply(band.scores, op->scale, band.q, tile_transposed(band_keys(&band, head->k)),
                  false);
    if (is_disentangled(op)) {
        const DisentangledTiles operands = band_operands(head, &band);
        disentangled_add_scores(band.scores, op->scale, &operands, band.room);
    }
    for (int64_t i = 0; i < queries; i++) {
        float *scores = tile_row(band.scores, i);
        int64_t begin = first_key_seen(head, first + i) - band.key,
                end = end_of_keys_seen(head, first + i) - band.key;
        if (op->bias)
            vector_add(scores, head->bias + bias_row(head, first + i, band.key), end);
        vector_fill(scores, -INFINITY, begin);
        vector_fill(scores + end, -INFINITY, keys - end);
    }
    return band;
}

static void band_forward(const Head *head, Band band) {
    const Attention *op = head->op;
    int64_t queries = band.scores.rows, keys = band.scores.columns;
    for (int64_t i = 0; i < queries; i++) {
        float *probs = tile_row(band.scores, i), most = vector_max(probs, keys);
        vector_exp(probs, probs, -most, keys);
        float sum = vector_sum(probs, keys);
        *log_sum_of(head, band.row + i) = most + logf(sum);
        vector_affine(probs, probs, 0, 1 / sum, keys);
        band_dropout(head, &band, i, probs);
    }
    int64_t at = head_at(head, band.row, head->out_stride);
    Tile out = tile_for(tile_take(&band.room, queries, op->head_size), op->type, op->out, at,
                        head->out_stride);
    tile_multiply(out, 1, band.scores, band_keys(&band, head->v), false);
    tile_store(out, op->type, op->out, at, head->out_stride);
}

static void forward_block(void *context, int64_t block, int thread) {
    const Attention *op = context;
    Head head = head_load(op, (int32_t)(block / op->heads), (int32_t)(block % op->heads));
    for (int64_t first = 0; first < head.queries; first += BAND)
        band_forward(&head, band_score(&head, first));
}

void cpu_attention(const Attention *op) {
    threads_run((int64_t)op->sequences * op->heads, forward_block, (void *)op);
}

/* The gradients that are summed over a head's bands. */
typedef struct {
    Tile dk, dv;
    float *dbias;
    Tile dposition_keys, dposition_queries; /* over all of the head's sequences */
} Sums;

static void band_backward(const AttentionBackward *op, const Head *head, Band band, Sums sums) {
    const Attention *forward = head->op;
    int64_t queries = band.scores.rows, keys = band.scores.columns, size = forward->head_size;
    Tile dout = tile_load(tile_take(&band.room, queries, size), forward->type, op->dout,
                          head_at(head, band.row, head->out_stride), head->out_stride);
    Tile dscores = tile_take(&band.room, queries, keys);
    tile_multiply(dscores, 1, dout, tile_transposed(band_keys(&band, head->v)), false);

    for (int64_t i = 0; i < queries; i++) {
        float *probs = tile_row(band.scores, i), *d = tile_row(dscores, i);
        vector_exp(probs, probs, -*log_sum_of(head, band.row + i), keys);
        band_dropout(head, &band, i, d);
        vector_affine(d, d, -vector_dot(d, probs, keys), 1, keys);
        vector_multiply(d, probs, keys);
        band_dropout(head, &band, i, probs);
        if (forward->bias)
            vector_add(sums.dbias + bias_row(head, band.first + i, band.key), d, keys);
    }

    tile_multiply(band_keys(&band, sums.dv), 1, tile_transposed(band.scores), dout, true);
    tile_multiply(band_keys(&band, sums.dk), forward->scale, tile_transposed(dscores), band.q,
                  true);
    int64_t at = head_at(head, band.row, head->q_stride);
    Tile dq =
        tile_for(tile_take(&band.room, queries, size), forward->type, op->dq, at, head->q_stride);
    tile_multiply(dq, forward->scale, dscores, band_keys(&band, head->k), false);
    if (is_disentangled(forward)) {
        const DisentangledTiles operands = band_operands(head, &band);
        const DisentangledTiles gradients = {dq, sums.dk,
                                             band_distances(&band, sums.dposition_keys),
                                             band_distances(&band, sums.dposition_queries)};
        disentangled_backward(dscores, forward->scale, &operands, &gradients, band.room);
    }
    tile_store(dq, forward->type, op->dq, at, head->q_stride);
}

/* `sums` comes with the gradients of the tables of positions alone. */
static void head_backward(const AttentionBackward *op, int32_t sequence, int32_t number,
                          Sums sums) {
    const Attention *forward = &op->forward;
    Head head = head_load(forward, sequence, number);
    sums.dk = tile_take(&head.room, head.keys, forward->head_size);
    sums.dv = tile_take(&head.room, head.keys, forward->head_size);
    sums.dbias = tile_take(&head.room, 1, distances(forward)).at;
    vector_fill(sums.dk.at, 0, head.room - sums.dk.at);

    for (int64_t first = 0; first < head.queries; first += BAND)
        band_backward(op, &head, band_score(&head, first), sums);

    int64_t at = head_at(&head, head.first_key, head.kv_stride);
    tile_store(sums.dk, forward->type, op->dk, at, head.kv_stride);
    tile_store(sums.dv, forward->type, op->dv, at, head.kv_stride);
    for (int64_t i = 0; op->dbias && i < distances(forward); i++)
        op->dbias[i * forward->heads + number] += sums.dbias[i];
}

static void backward_block(void *context, int64_t block, int thread) {
    const AttentionBackward *op = context;
    head_backward(op, (int32_t)(block / op->forward.heads), (int32_t)(block % op->forward.heads),
                  (Sums){0});
}

/* Zeros, for one head's part of a table's gradient. */
static Tile table_gradient_new(const Attention *op, const void *table) {
    int64_t rows = max64(table_rows(table, op->longest_k), 0), size = op->head_size;
    return (Tile){NEW(float, 1 + size * rows), rows, size, size, false};
}

static void table_gradient_finish(const Attention *op, Tile sum, void *dtable, int64_t head) {
    if (sum.rows)
        tile_store(sum, op->type, dtable, head * op->head_size, op->positions.stride);
    free(sum.at);
}

static void backward_in_order(void *context, int64_t head, int thread) {
    const AttentionBackward *op = context;
    const Attention *forward = &op->forward;
    Sums sums = {.dposition_keys = table_gradient_new(forward, forward->positions.keys),
                 .dposition_queries = table_gradient_new(forward, forward->positions.queries)};
    for (int32_t sequence = 0; sequence < forward->sequences; sequence++)
        head_backward(op, sequence, (int32_t)head, sums);
    table_gradient_finish(forward, sums.dposition_keys, op->dposition_keys, head);
    table_gradient_finish(forward, sums.dposition_queries, op->dposition_queries, head);
}

void cpu_attention_backward(const AttentionBackward *op) {
    const Attention *forward = &op->forward;
    /* Every sequence adds to the gradient of a head's bias or tables of positions. So with either,
     * one thread takes all the sequences of a head. */
    if (forward->bias || is_disentangled(forward))
        threads_run(forward->heads, backward_in_order, (void *)op);
    else
        threads_run((int64_t)forward->sequences * forward->heads, backward_block, (void *)op);
}
