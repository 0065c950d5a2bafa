/* The activation functions and their slopes.
 *
 * An H100 has time for about 35 instructions in the four bytes that a 16-bit element moves. The
 * library's erff and expf would take them all, so 16-bit types get shorter forms. */
#pragma once

#include "backend/cuda/approximate.cuh"
#include "backend/cuda/tiles.cuh"

/* A function at a point. The compiler drops the half that a kernel does not use. */
struct ValueAndSlope {
    float value, slope;
};

template <typename T> DEVICE_FN float sigmoid(float x) {
    return sizeof(T) == 2 ? quick_reciprocal(1 + quick_exp(-x)) : 1 / (1 + expf(-x));
}

/* With `density` and `below` for those of a normal variable at x, the value is x below and the
 * slope is below + x density. */
template <typename T> DEVICE_FN ValueAndSlope gelu(float x) {
    if constexpr (sizeof(T) == 2) {
        /* The chance of passing |x| is density t series, within 7.5e-8: Abramowitz and Stegun
         * 26.2.17. The slope at -x is 1 less that at x. */
        constexpr float LOG2_OF_PEAK = -1.325748065f; /* of 1 / sqrt(2 pi) */
        const float density = quick_exp2(x * x * (-0.5f * LOG2_E) + LOG2_OF_PEAK);
        const float t = quick_reciprocal(1 + 0.2316419f * fabsf(x));
        const float series =
            0.319381530f +
            t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
        return {fmaxf(x, 0) - fabsf(x) * (density * t * series),
                0.5f + copysignf(0.5f + density * (fabsf(x) - t * series), x)};
    } else {
        const float below = 0.5f * erfcf(-0.7071067812f * x);
        return {x * below, below + 0.3989422804f * x * expf(-0.5f * x * x)};
    }
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u). */
template <typename T> DEVICE_FN ValueAndSlope gelu_tanh(float x) {
    constexpr float LINEAR = 2 * 0.7978845608f, CUBIC = LINEAR * 0.044715f;
    const float s = sigmoid<T>(x * (LINEAR + CUBIC * (x * x)));
    return {x * s, s + x * s * (1 - s) * (LINEAR + 3 * CUBIC * (x * x))};
}

template <typename T> DEVICE_FN ValueAndSlope silu(float x) {
    const float s = sigmoid<T>(x);
    return {x * s, s + x * s * (1 - s)};
}

/* Unlike fmaxf, it lets NaN through. */
DEVICE_FN ValueAndSlope relu(float x) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0f : 0.0f};
}

DEVICE_FN ValueAndSlope hyperbolic_tangent(float x) {
    const float t = tanhf(x);
    return {t, 1 - t * t};
}

template <int N> struct ValuesAndSlopes { Floats<N> values, slopes; };

template <ValueAndSlope F(float), int N> DEVICE_FN ValuesAndSlopes<N> map(Floats<N> x) {
    ValuesAndSlopes<N> results;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const ValueAndSlope result = F(x.at[i]);
        results.values.at[i] = result.value;
        results.slopes.at[i] = result.slope;
    }
    return results;
}

/* One uniform branch for each pack costs less than compiling a kernel for each function. */
template <typename T, int N>
DEVICE_FN ValuesAndSlopes<N> activate(ActivationKind kind, Floats<N> x) {
    switch (kind) {
    case ACTIVATION_GELU: return map<gelu<T>>(x);
    case ACTIVATION_GELU_TANH: return map<gelu_tanh<T>>(x);
    case ACTIVATION_RELU: return map<relu>(x);
    case ACTIVATION_SILU: return map<silu<T>>(x);
    default: return map<hyperbolic_tangent>(x);
    }
}

/* The index in x or dx of the thread's columns, in the first half of a row or in the gate. */
DEVICE_FN int64_t x_index(const Activation &op, const RowWalk &walk, int row, int half) {
    return walk.at(row, op.width << op.gated) + half * op.width;
}

/* The dropout words of a warp's rows in turn, which it makes for 32 rows at a time. */
template <int ROWS> struct RowWords {
    static_assert(WARP % ROWS == 0);
    uint32_t of_lane, taken;

    __device__ uint32_t next(const Activation &op, const RowWalk &walk, int row, bool starts_tile) {
        if (op.dropout.rate == 0)
            return 0;
        if (starts_tile && taken % WARP == 0)
            of_lane = row_words<WARP>(op.dropout, row, walk.step, walk.rows);
        return __shfl_sync(ALL_LANES, of_lane, taken++);
    }
};

/* Where results go, unless an Fp8Tile takes them: a matrix of one or two halves. */
template <typename T> struct DenseOutput {
    void *matrix;
    int64_t width;
    bool gated;

    template <int N>
    __device__ void store(const RowWalk &walk, int row, int half, Floats<N> values) const {
        store_if<T>(walk.has(row), matrix, walk.at(row, width << gated) + half * width, values);
    }
};

template <typename T> DEVICE_FN DenseOutput<T> dense_dx(const ActivationBackward &back) {
    return {back.dx, back.forward.width, back.forward.gated};
}

/* A `load_x` that reads global memory. */
template <typename T, int N> DEVICE_FN auto x_loader(const Activation &op, const RowWalk &walk) {
    return [&](int row, int half) {
        return load_if<T, N>(walk.has(row), op.x, x_index(op, walk, row, half));
    };
}

/* The op for one thread's columns and rows. `load_x(row, half)` gives zeros outside the walk. */
template <typename T, int N, int ROWS, typename Load, typename Output>
DEVICE_FN void activate_rows(const Activation &op, const RowWalk &walk, Load load_x,
                             const Output &output) {
    const Held<T, N> bias = load_if<T, N>(walk.inside, op.bias, walk.column);
    const Mask<N> mask = mask_of<N>(op.dropout, walk.column);
    RowWords<ROWS> words = {};

    for (int top = walk.first_row; top < walk.rows; top += ROWS * walk.step) {
        Held<T, N> x[ROWS], gate[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            x[r] = load_x(row, 0);
            gate[r] = op.gated ? load_x(row, 1) : Held<T, N>{};
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const uint32_t word = words.next(op, walk, row, r == 0);
            Floats<N> y = activate<T>(op.kind, widen(x[r]) + widen(bias)).values;
            if (op.gated)
                y = y * widen(gate[r]);
            output.store(walk, row, 0, drop(y, mask, word) * op.scale);
        }
    }
}

template <typename T, int N, int ROWS, typename Load>
DEVICE_FN void activate_rows(const Activation &op, const RowWalk &walk, Load load_x) {
    activate_rows<T, N, ROWS>(op, walk, load_x, DenseOutput<T>{op.y, op.width, false});
}

/* The same for its backward, with `load_dy(row)`. Returns the thread's part of dbias. */
template <typename T, int N, int ROWS, typename LoadX, typename LoadDy, typename Output>
DEVICE_FN Floats<N> activate_rows_backward(const ActivationBackward &back, const RowWalk &walk,
                                           LoadX load_x, LoadDy load_dy, const Output &output) {
    const Activation &op = back.forward;
    const Held<T, N> bias = load_if<T, N>(walk.inside, op.bias, walk.column);
    const Mask<N> mask = mask_of<N>(op.dropout, walk.column);
    RowWords<ROWS> words = {};
    Floats<N> dbias = {};

    for (int top = walk.first_row; top < walk.rows; top += ROWS * walk.step) {
        Held<T, N> x[ROWS], gate[ROWS], dy[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            x[r] = load_x(row, 0);
            gate[r] = op.gated ? load_x(row, 1) : Held<T, N>{};
            dy[r] = load_dy(row);
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const uint32_t word = words.next(op, walk, row, r == 0);
            const ValuesAndSlopes<N> f = activate<T>(op.kind, widen(x[r]) + widen(bias));
            Floats<N> d = drop(widen(dy[r]), mask, word);
            if (op.gated) {
                output.store(walk, row, 1, d * f.values);
                d = d * widen(gate[r]);
            }
            d = d * f.slopes;
            output.store(walk, row, 0, d);
            dbias = dbias + d;
        }
    }
    return dbias;
}

template <typename T, int N, int ROWS, typename Load>
DEVICE_FN Floats<N> activate_rows_backward(const ActivationBackward &back, const RowWalk &walk,
                                           Load load_dy) {
    return activate_rows_backward<T, N, ROWS>(back, walk, x_loader<T, N>(back.forward, walk),
                                              load_dy, dense_dx<T>(back));
}
