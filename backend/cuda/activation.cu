/* Bias, activation, gate and dropout in one pass, and their gradients in another.
 *
 * An H100 has time for about 35 instructions in the four bytes that a 16-bit element moves. The
 * library's erff and expf would take them all, so 16-bit types get shorter forms. */
#include "backend/cuda/approximate.cuh"
#include "backend/cuda/tiles.cuh"

enum { FORWARD_BLOCKS = 3, BACKWARD_BLOCKS = 2 }; /* on a multiprocessor */

/* A function at a point. The compiler drops the half that a kernel does not use. */
struct Point {
    float value, slope;
};

template <typename T> DEVICE_FN float sigmoid(float x) {
    return sizeof(T) == 2 ? quick_reciprocal(1 + quick_exp(-x)) : 1 / (1 + expf(-x));
}

template <typename T> DEVICE_FN Point gelu(float x) {
    float bell, below; /* exp(-x^2 / 2), and the chance that a normal variable is below x */
    if constexpr (sizeof(T) == 2) {
        /* Abramowitz and Stegun 26.2.17, within 7.5e-8. The slope needs its exponential anyway. */
        bell = quick_exp2(x * x * (-0.5f * LOG2_E));
        const float t = quick_reciprocal(1 + 0.2316419f * fabsf(x));
        const float series =
            0.127414796f +
            t * (-0.142248368f + t * (0.710706871f + t * (-0.726576013f + t * 0.530702714f)));
        const float tail = bell * t * series;
        below = x > 0 ? 1 - tail : tail;
    } else {
        bell = expf(-0.5f * x * x);
        below = 0.5f * erfcf(-0.7071067812f * x);
    }
    return {x * below, below + 0.3989422804f * x * bell};
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u). */
template <typename T> DEVICE_FN Point gelu_tanh(float x) {
    constexpr float LINEAR = 2 * 0.7978845608f, CUBIC = LINEAR * 0.044715f;
    const float s = sigmoid<T>(x * (LINEAR + CUBIC * (x * x)));
    return {x * s, s + x * s * (1 - s) * (LINEAR + 3 * CUBIC * (x * x))};
}

template <typename T> DEVICE_FN Point silu(float x) {
    const float s = sigmoid<T>(x);
    return {x * s, s + x * s * (1 - s)};
}

/* Unlike fmaxf, it lets NaN through. */
DEVICE_FN Point relu(float x) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0f : 0.0f};
}

DEVICE_FN Point hyperbolic_tangent(float x) {
    const float t = tanhf(x);
    return {t, 1 - t * t};
}

template <int N> struct Points { Floats<N> values, slopes; };

template <Point F(float), int N> DEVICE_FN Points<N> map(Floats<N> x) {
    Points<N> points;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const Point point = F(x.at[i]);
        points.values.at[i] = point.value;
        points.slopes.at[i] = point.slope;
    }
    return points;
}

/* One uniform branch a pack is cheaper than five times the kernels. */
template <typename T, int N> DEVICE_FN Points<N> activate(ActivationKind kind, Floats<N> x) {
    switch (kind) {
    case ACTIVATION_GELU: return map<gelu<T>>(x);
    case ACTIVATION_GELU_TANH: return map<gelu_tanh<T>>(x);
    case ACTIVATION_RELU: return map<relu>(x);
    case ACTIVATION_SILU: return map<silu<T>>(x);
    default: return map<hyperbolic_tangent>(x);
    }
}

template <typename T, int N, int ROWS>
static __global__ void __launch_bounds__(TILE_THREADS, FORWARD_BLOCKS)
    activation_kernel(Activation op) {
    await_previous_kernel();
    const Walk walk = walk_of<N>(op.rows, op.width);
    const int x_stride = op.gated ? 2 * op.width : op.width;
    const Held<T, N> bias = load_if<T, N>(walk.inside, op.bias, walk.column);
    const Mask<N> mask = mask_of<N>(op.dropout, walk.column);

    for (int top = walk.first_row; top < walk.rows; top += ROWS * walk.step) {
        Held<T, N> x[ROWS], gate[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const int64_t at = walk.at(row, x_stride);
            const bool live = walk.has(row);
            x[r] = load_if<T, N>(live, op.x, at);
            gate[r] = load_if<T, N>(live && op.gated, op.x, at + op.width);
        }
        const uint32_t words = row_words<ROWS>(op.dropout, top, walk.step, op.rows);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const uint32_t word = __shfl_sync(ALL_LANES, words, r);
            if (!walk.has(row))
                continue;
            Floats<N> y = activate<T>(op.kind, widen(x[r]) + widen(bias)).values;
            if (op.gated)
                y = y * widen(gate[r]);
            store_floats<T>(op.y, walk.at(row, op.width), drop(y, mask, word) * op.scale);
        }
    }
}

template <typename T, int N, int ROWS>
static __global__ void __launch_bounds__(TILE_THREADS, BACKWARD_BLOCKS)
    activation_backward_kernel(ActivationBackward back, float *partials) {
    await_previous_kernel();
    const Activation &op = back.forward;
    const Walk walk = walk_of<N>(op.rows, op.width);
    const int x_stride = op.gated ? 2 * op.width : op.width;
    const Held<T, N> bias = load_if<T, N>(walk.inside, op.bias, walk.column);
    const Mask<N> mask = mask_of<N>(op.dropout, walk.column);
    Floats<N> dbias = {};

    for (int top = walk.first_row; top < walk.rows; top += ROWS * walk.step) {
        Held<T, N> x[ROWS], gate[ROWS], dy[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const int64_t at = walk.at(row, x_stride);
            const bool live = walk.has(row);
            x[r] = load_if<T, N>(live, op.x, at);
            gate[r] = load_if<T, N>(live && op.gated, op.x, at + op.width);
            dy[r] = load_if<T, N>(live, back.dy, walk.at(row, op.width));
        }
        const uint32_t words = row_words<ROWS>(op.dropout, top, walk.step, op.rows);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const int64_t at = walk.at(row, x_stride);
            const uint32_t word = __shfl_sync(ALL_LANES, words, r);
            if (!walk.has(row))
                continue;
            const Points<N> f = activate<T>(op.kind, widen(x[r]) + widen(bias));
            Floats<N> d = drop(widen(dy[r]), mask, word);
            if (op.gated) {
                store_floats<T>(back.dx, at + op.width, d * f.values);
                d = d * widen(gate[r]);
            }
            d = d * f.slopes;
            store_floats<T>(back.dx, at, d);
            dbias = dbias + d;
        }
    }
    if (back.dbias)
        store_partial(block_partials(partials, 0, op.width), walk, dbias);
}

template <typename T, int N> static void launch_forward(Device *device, const Activation &op) {
    constexpr int ROWS = 8 / sizeof(T);
    const dim3 grid = resident_grid(device, tile_grid(op.rows, op.width / N, ROWS), FORWARD_BLOCKS);
    launch_early(device, activation_kernel<T, N, ROWS>, grid, tile_block(), op);
}

/* Returns the number of partial sums. */
template <typename T, int N>
static int launch_backward(Device *device, const ActivationBackward &back) {
    constexpr int ROWS = 8 / sizeof(T);
    const Activation &op = back.forward;
    const dim3 grid =
        resident_grid(device, tile_grid(op.rows, op.width / N, ROWS), BACKWARD_BLOCKS);
    float *partials = back.dbias ? partials_for(device, 1, grid.y, op.width) : NULL;
    launch_early(device, activation_backward_kernel<T, N, ROWS>, grid, tile_block(), back,
                 partials);
    return grid.y;
}

void cuda_activation(Device *device, const Activation *op) {
    const bool packed = op->width % PACK == 0 && all_pack_aligned(op->x, op->bias, op->y);
    if (has_elements(op->rows, op->width))
        WITH_TYPE(op->type, T, WITH_PACK(packed, N, launch_forward<T, N>(device, *op)));
}

void cuda_activation_backward(Device *device, const ActivationBackward *back) {
    const Activation *op = &back->forward;
    const bool packed =
        op->width % PACK == 0 && all_pack_aligned(op->x, op->bias, back->dy, back->dx);
    int parts = 0;
    if (has_elements(op->rows, op->width))
        WITH_TYPE(op->type, T, WITH_PACK(packed, N, parts = launch_backward<T, N>(device, *back)));
    add_partials(device, {op->type, op->width, {back->dbias}}, parts);
}
