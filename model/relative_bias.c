#include "model/relative_bias.h"

#include <math.h>
#include <stdlib.h>

/* Near distances have a bucket each, and far ones share buckets that widen geometrically. The
 * arithmetic is fp32 in PyTorch's order, as distances such as 32 fall right on a boundary. */
static int32_t bucket(int32_t distance, int32_t buckets, int32_t max_distance) {
    int32_t exact = buckets / 2;
    if (distance < exact)
        return distance;
    float share = logf((float)distance / (float)exact) / (float)log((double)max_distance / exact);
    return (int32_t)min64(exact + (int64_t)(share * (float)(buckets - exact)), buckets - 1);
}

void relative_bias_buckets(Buckets buckets, bool causal, int32_t longest, int32_t *ids) {
    int32_t each_way = causal ? buckets.count : buckets.count / 2;
    for (int32_t distance = 1 - longest; distance < longest; distance++) {
        int32_t id = bucket(abs(distance), each_way, buckets.max_distance);
        if (distance > 0)
            id = causal ? 0 : each_way + id;
        *ids++ = id;
    }
}

void relative_bias_pack(Buckets buckets, bool causal, const Tokens *tokens) {
    relative_bias_buckets(buckets, causal, tokens->longest, blob_writable(tokens->buckets.ids));
    lookup_sort(tokens->buckets, distance_count(tokens->longest), buckets.count);
}

void relative_bias_forward(const Pass *pass, const EmbeddingTable *table, const Tokens *tokens,
                           float *bias) {
    op_gather(pass->device,
              &(Gather){.type = pass->model->type,
                        .out_type = DTYPE_F32,
                        .rows = distance_count(tokens->longest),
                        .width = table->width,
                        .from = {{param_values(pass, table->weight), tokens->buckets.ids}},
                        .out = bias});
}

void relative_bias_backward(const Pass *pass, const EmbeddingTable *table, const Tokens *tokens,
                            const float *dbias) {
    embedding_backward(pass, table, tokens->buckets, -1, DTYPE_F32, distance_count(tokens->longest),
                       dbias);
}
