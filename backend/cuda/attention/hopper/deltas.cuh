/* A query's delta, the sum of dout * out over its head, on tensor cores. */
#pragma once

#include "backend/cuda/attention/hopper/pipeline.cuh"

namespace hopper {

/* A lane's part of its two rows among a warp's 16. Four lanes take a row's 16-byte chunks in turn.
 */
template <typename S> struct RowChunks {
    static constexpr int COUNT = S::HEAD / PACK / 4;
    uint4 at[2][COUNT];

    DEVICE_FN int across(int i) {
        return (4 * i + lane_id() % 4) * PACK;
    }

    /* From out or dout. A place past the last query gets that query's row. */
    __device__ __forceinline__ void load(const void *array, const Attention &op, const Pair &pair,
                                         int first) {
        EACH(half, 2) {
            const int query = min(first + row_of(0, 2 * half), pair.queries - 1);
            const uint16_t *row = (const uint16_t *)array + out_index(op, pair, query);
            EACH(i, COUNT) {
                at[half][i] = __ldcg((const uint4 *)(row + across(i)));
            }
        }
    }
};

/* The deltas are the diagonal of dout out'. The chunks are not the fragments that mma expects, but
 * both operands have the same ones, which only reorders the sum. */
template <typename S>
DEVICE_FN Floats<2> find_deltas(const RowChunks<S> &dout, const RowChunks<S> &out,
                                const Attention &op) {
    const int down = row_of(0, 0);
    Floats<2> deltas;
    EACH(half, 2) {
        float dots[4] = {};
        EACH(i, RowChunks<S>::COUNT) {
            const uint4 upper = dout.at[0][i], lower = dout.at[1][i], right = out.at[half][i];
            S::mma(dots, {upper.x, lower.x, upper.y, lower.y}, right.x, right.y);
            S::mma(dots, {upper.z, lower.z, upper.w, lower.w}, right.z, right.w);
        }
        const float dot = down % 2 ? dots[2 * half + 1] : dots[2 * half];
        deltas.at[half] = __shfl_sync(ALL_LANES, dot, 4 * down + down / 2) * (1 - op.dropout.rate);
    }
    return deltas;
}

} // namespace hopper
