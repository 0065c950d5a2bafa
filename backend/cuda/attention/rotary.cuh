/* The arithmetic of rotary position embeddings, for their own kernel and for a matmul's epilogue.
 */
#pragma once

#include "backend/cuda/tiles.cuh"

/* How one row turns N neighbouring pairs of each head. Angles reach thousands of radians, where
 * only the library's sincosf is accurate. It is slow, so a thread uses this for several heads. */
template <int N> struct Rotation {
    Floats<N> sines, cosines;

    __device__ Rotation(const Rotary &op, int64_t row, int first_pair) {
        const float position = op.inverse ? -op.positions[row] : op.positions[row];
#pragma unroll
        for (int i = 0; i < N; i++)
            sincosf(__fmul_rn(position, op.frequencies[first_pair + i]), &sines.at[i],
                    &cosines.at[i]);
    }

    /* Turns the pairs whose first elements belong at `index` of the op's x, and stores them. */
    template <typename T>
    __device__ void store(const Rotary &op, int64_t index, Held<T, N> low, Held<T, N> high) const {
        const Floats<N> a = widen(low), b = widen(high);
        store_floats<T>(op.x, index, a * cosines - b * sines);
        store_floats<T>(op.x, index + op.head_size / 2, b * cosines + a * sines);
    }
};
