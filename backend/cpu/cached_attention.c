/* Attention in one step of generation, with one head of one group as the work of a thread. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/tile.h"
#include "backend/cpu/vector.h"
#include "base/system/threads.h"

static int64_t width_of(const CachedAttention *op) {
    return (int64_t)op->heads * op->head_size;
}

/* The index in the cache of the row that holds a group's key. */
static int64_t key_at(const CachedAttention *op, int64_t group, int64_t key) {
    const int64_t place = op->k_begin[group] + key;
    return 2 * width_of(op) * (op->k_rows ? op->k_rows[place] : place);
}

static void attend(void *context, int64_t block, int thread) {
    const CachedAttention *op = context;
    const int64_t group = block / op->heads, head = block % op->heads, size = op->head_size;
    const int64_t keys = op->k_end[group] - op->k_begin[group], queries = op->group_size;
    const int64_t width = width_of(op), left = head * size, top = group * queries;
    float *room = thread_floats(2 * (keys + queries) * size + queries * keys);
    const Tile out =
        tile_for(tile_take(&room, queries, size), op->type, op->out, top * width + left, width);

    if (keys == 0) {
        for (int64_t i = 0; i < queries; i++)
            vector_fill(tile_row(out, i), 0, size);
    } else {
        const Tile q = tile_load(tile_take(&room, queries, size), op->type, op->q,
                                 top * op->q_stride + left, op->q_stride);
        const Tile k = tile_take(&room, keys, size), v = tile_take(&room, keys, size);
        const Tile scores = tile_take(&room, queries, keys);
        for (int64_t j = 0; j < keys; j++) {
            const int64_t at = key_at(op, group, j) + left;
            load_floats(op->type, op->cache, at, tile_row(k, j), size);
            load_floats(op->type, op->cache, at + width, tile_row(v, j), size);
        }
        tile_multiply(scores, 1, q, tile_transposed(k), false);
        for (int64_t i = 0; i < queries; i++) {
            float *probs = tile_row(scores, i);
            for (int64_t j = 0; op->bias && j < keys; j++)
                probs[j] += op->bias[(op->longest_k - keys + j) * op->heads + head];
            vector_exp(probs, probs, -vector_max(probs, keys), keys);
            vector_affine(probs, probs, 0, 1 / vector_sum(probs, keys), keys);
        }
        tile_multiply(out, 1, scores, v, false);
    }
    tile_store(out, op->type, op->out, top * width + left, width);
}

void cpu_cached_attention(const CachedAttention *op) {
    for (int64_t group = 0; op->newest && group < op->groups; group++) {
        const int64_t keys = op->k_end[group] - op->k_begin[group];
        if (keys > 0)
            memcpy(dtype_at(op->type, op->cache, key_at(op, group, keys - 1)),
                   dtype_at(op->type, op->newest, group * op->q_stride),
                   (size_t)(2 * width_of(op) * dtype_size(op->type)));
    }
    threads_run((int64_t)op->groups * op->heads, attend, (void *)op);
}
