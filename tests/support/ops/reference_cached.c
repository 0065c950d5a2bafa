#include <math.h>

#include "base/alloc.h"
#include "tests/support/ops/reference.h"

static int64_t row_of(const CachedAttention *op, int64_t place) {
    return op->k_rows ? op->k_rows[place] : place;
}

static void attend(const CachedAttention *op, int64_t query, int64_t head) {
    const int64_t width = (int64_t)op->heads * op->head_size, left = head * op->head_size;
    const int64_t begin = op->k_begin[query / op->group_size];
    const int64_t end = op->k_end[query / op->group_size];
    double *sums = NEW(double, op->head_size), total = 0;
    for (int64_t place = begin; place < end; place++) {
        const int64_t at = 2 * width * row_of(op, place) + left, distance = place - (end - 1);
        double score = op->bias ? op->bias[(distance + op->longest_k - 1) * op->heads + head] : 0;
        for (int64_t i = 0; i < op->head_size; i++)
            score += reference_get(op->type, op->q, query * op->q_stride + left + i) *
                     reference_get(op->type, op->cache, at + i);
        total += exp(score);
        for (int64_t i = 0; i < op->head_size; i++)
            sums[i] += exp(score) * reference_get(op->type, op->cache, at + width + i);
    }
    for (int64_t i = 0; i < op->head_size; i++)
        reference_put(op->type, op->out, query * width + left + i,
                      begin < end ? sums[i] / total : 0);
    free(sums);
}

void reference_cached_attention(Device *device, const CachedAttention *op) {
    const int64_t row = 2 * (int64_t)op->heads * op->head_size;
    for (int64_t group = 0; op->newest && group < op->groups; group++)
        for (int64_t i = 0; i < row && op->k_begin[group] < op->k_end[group]; i++)
            reference_put(op->type, op->cache, row * row_of(op, op->k_end[group] - 1) + i,
                          reference_get(op->type, op->newest, group * op->q_stride + i));
    for (int64_t query = 0; query < (int64_t)op->groups * op->group_size; query++)
        for (int64_t head = 0; head < op->heads; head++)
            attend(op, query, head);
}
