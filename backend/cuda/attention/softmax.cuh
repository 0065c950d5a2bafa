/* The running softmax of a forward pass on tensor cores, for a warp's queries from `first` on. */
#pragma once

#include "backend/cuda/attention/tiles.cuh"

/* One query's softmax so far, in base 2. Four lanes share a query, each with part of its sum. */
struct Softmax {
    float peak, sum;
    uint32_t word;
};

/* Turns scores into weights relative to the new peak, and brings older sums to that peak too. */
template <int N, int OUT_N>
DEVICE_FN void advance_softmax(Softmax &softmax, int half, float (&scores)[N][4],
                               float (&out)[OUT_N][4], float scale) {
    float top = -INFINITY;
    EACH(n, N) {
        top = fmaxf(top, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
    }
    const float peak = fmaxf(softmax.peak, scale * group_max<4>(top));
    const float shrink = quick_exp2(softmax.peak - peak);
    softmax.peak = peak;
    softmax.sum *= shrink;
    EACH(i, 2 * N) {
        float &score = scores[i / 2][2 * half + i % 2];
        score = quick_exp2(scale * score - peak);
        softmax.sum += score;
    }
    EACH(i, 2 * OUT_N) {
        out[i / 2][2 * half + i % 2] *= shrink;
    }
}

template <int ROWS>
DEVICE_FN void start_softmax(Softmax (&softmax)[ROWS], const Attention &op, const Pair &pair,
                             int first) {
    const uint32_t lanes_word =
        query_word(op, pair.q_row + min(first + lane_id(), pair.queries - 1), pair.head);
    EACH(r, ROWS) {
        softmax[r] = {LOWEST_SCORE, 0, __shfl_sync(ALL_LANES, lanes_word, 8 * r + lane_id() / 4)};
    }
}

/* Divides by the softmax's sums, and writes out and log_sums. */
template <typename T, int M, int N>
DEVICE_FN void finish_softmax(const Softmax (&softmax)[2 * M], float (&out)[M][N][4],
                              const Attention &op, const Pair &pair, int first) {
    const int rows = pair.queries - first;
    if (rows <= 0)
        return;

    EACH(r, 2 * M) {
        const float sum = group_sum<4>(softmax[r].sum);
        const float factor = __fdividef(dropout_gain(op.dropout), sum);
        EACH(i, 2 * N) {
            out[r / 2][i / 2][r % 2 * 2 + i % 2] *= factor;
        }
        const int own = 8 * r + lane_id() / 4;
        if (own < rows && lane_id() % 4 == 0)
            op.log_sums[stat_index(op, pair, first + own)] =
                (softmax[r].peak + __log2f(sum)) * LN_2;
    }
    store_sums<T>(op.out, out_index(op, pair, first), out_stride(op), rows, out, 1);
}
