#include <math.h>

#include "tests/support/ops/cases.h"

enum { GROUPS = 5, LONGEST = 300, PLACES = GROUPS * LONGEST };

typedef struct {
    int32_t heads, head_size, longest;
} HeadShape;

/* The second group has finished. With "indirect", groups share rows but for their last. */
static void cached_case(OpTest *test, DType type, HeadShape shape, int32_t group_size,
                        const char *options) {
    const int32_t longest = shape.longest;
    const int32_t keys[GROUPS] = {longest, 0, 1, longest / 2 + 1, longest - 1};
    int32_t begin[GROUPS], end[GROUPS], rows[PLACES], places = 0;
    for (int32_t group = 0; group < GROUPS; group++) {
        begin[group] = places;
        for (int32_t key = 0; key < keys[group]; key++, places++)
            rows[places] = key == keys[group] - 1 ? group : GROUPS + places * 7 % longest;
        end[group] = places;
    }
    const int64_t width = (int64_t)shape.heads * shape.head_size,
                  queries = GROUPS * (int64_t)group_size;

    OP_CASE(test, places * width * group_size, "cached_attention %s %dx%d keys=%d group=%d %s",
            dtype_name(type), shape.heads, shape.head_size, longest, group_size, options) {
        test->skewed = has(options, "skewed");
        CachedAttention op = {type,
                              GROUPS,
                              group_size,
                              shape.heads,
                              shape.head_size,
                              .q_stride = 3 * width,
                              .longest_k = longest};
        op.q = INPUT(test, "q", type, queries, width, .stride = op.q_stride,
                     .std = 2 / sqrtf((float)shape.head_size));
        op.cache = UPDATED(test, "cache", type, places, 2 * width, .exact = true);
        op.k_begin = op_test_ints(test, "k_begin", begin, GROUPS);
        op.k_end = op_test_ints(test, "k_end", end, GROUPS);
        if (has(options, "indirect"))
            op.k_rows = op_test_ints(test, "k_rows", rows, places);
        if (has(options, "newest"))
            op.newest = INPUT(test, "newest", type, GROUPS, 2 * width, .stride = op.q_stride);
        if (has(options, "bias"))
            op.bias = INPUT(test, "bias", DTYPE_F32, 2 * longest - 1, shape.heads);
        op.cache_is_settled = has(options, "settled");
        op.out = OUTPUT(test, "out", type, queries, width);
        op_cached_attention(test->device, &op);
    }
}

void try_cached_attention(OpTest *test) {
    static const HeadShape SHAPES[] = {{3, 64, LONGEST}, {200, 64, 37}, {2, 128, 70}, {4, 32, 9},
                                       {3, 8, 140},      {2, 5, 33},    {1, 84, 20},  {1, 600, 12}};
    EACH_TYPE(type) EACH(shape, SHAPES) {
        cached_case(test, type, *shape, 1, "indirect newest bias settled");
        cached_case(test, type, *shape, 1, "newest skewed");
        cached_case(test, type, *shape, 4, "");
        cached_case(test, type, *shape, 1, "settled");
        if (shape->heads < 100)
            cached_case(test, type, *shape, 11, "settled");
        cached_case(test, type, *shape, 7, "indirect bias");
    }
}
