/* Bias, activation, gate and dropout in one pass, and their gradients in another. */
#include "backend/cuda/activation.cuh"
#include "backend/cuda/fp8/copies.cuh"

enum { FORWARD_BLOCKS = 3, BACKWARD_BLOCKS = 2 }; /* on each SM */

template <typename T, int N, int ROWS>
static __global__ void __launch_bounds__(TILE_THREADS, FORWARD_BLOCKS)
    activation_kernel(Activation op) {
    await_previous_kernel();
    const RowWalk walk = walk_of<N>(op.rows, op.width);
    activate_rows<T, N, ROWS>(op, walk, x_loader<T, N>(op, walk));
}

template <typename T, int N, int ROWS>
static __global__ void __launch_bounds__(TILE_THREADS, BACKWARD_BLOCKS)
    activation_backward_kernel(ActivationBackward back, float *partials) {
    await_previous_kernel();
    const Activation &op = back.forward;
    const RowWalk walk = walk_of<N>(op.rows, op.width);
    const Floats<N> dbias = activate_rows_backward<T, N, ROWS>(back, walk, [&](int row) {
        return load_if<T, N>(walk.has(row), back.dy, walk.at(row, op.width));
    });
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
    if (op->y_copies.plain)
        return activate_to_fp8(device, *op);
    const bool packed = op->width % PACK == 0 && all_pack_aligned(op->x, op->bias, op->y);
    if (has_elements(op->rows, op->width))
        WITH_TYPE(op->type, T, WITH_PACK(packed, N, launch_forward<T, N>(device, *op)));
}

void cuda_activation_backward(Device *device, const ActivationBackward *back) {
    if (back->dx_copies.plain)
        return activate_backward_to_fp8(device, *back);
    const Activation *op = &back->forward;
    const bool packed =
        op->width % PACK == 0 && all_pack_aligned(op->x, op->bias, back->dy, back->dx);
    int parts = 0;
    if (has_elements(op->rows, op->width))
        WITH_TYPE(op->type, T, WITH_PACK(packed, N, parts = launch_backward<T, N>(device, *back)));
    add_partials(device, {op->type, op->width, {back->dbias}}, parts);
}
