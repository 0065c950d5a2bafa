/* The passes over memory that write Fp8Copies: of a matrix, of an activation and of its gradient,
 * and the transposed copy from the plain one. A block takes square tiles down one strip of columns.
 */
#include "backend/cuda/activation.cuh"
#include "backend/cuda/fp8/copies.cuh"

/* An activation's dropout needs each warp within one row, which leaves a thread half a pack. */
enum { TILE = COPIED_ROWS, HALF_PACK = TILE / WARP, ROWS_AT_ONCE = 8 };

/* Calls `fill(walk, tile)` for each of the block's tiles, of which a thread has N columns. */
template <DType TYPE, int N, int MOST_HALVES, typename Fill>
DEVICE_FN void copy_tiles(Fp8Copies copies, int rows, int width, bool gated, Fill fill) {
    constexpr int PITCH = MOST_HALVES * TILE, LINE = TILE / N;
    __shared__ alignas(16) uint8_t shared[TILE * PITCH];
    const int thread = threadIdx.y * LINE + threadIdx.x, left = blockIdx.x * TILE;
    const int column = left + threadIdx.x * N;

    for (int top = blockIdx.y * TILE; top < rows; top += gridDim.y * TILE) {
        const Fp8Tile<TYPE, TILE> tile = {copies, rows, width, gated, top, left, shared, PITCH};
        fill(RowWalk{min(rows, top + TILE), column, top + (int)threadIdx.y, TILE_THREADS / LINE,
                     column < width},
             tile);
        __syncthreads();
        tile.store_transposed(thread / WARP, TILE_WARPS, thread % WARP);
        __syncthreads();
    }
}

template <DType TYPE>
static __global__ void __launch_bounds__(TILE_THREADS, 3)
    quantize_kernel(Quantize op, float *partials) {
    await_previous_kernel();
    Floats<PACK> sums = {};
    copy_tiles<TYPE, PACK, 1>(op.copies, op.rows, op.width, false, [&](RowWalk walk, auto tile) {
        constexpr int ROWS = TILE * TILE / PACK / TILE_THREADS;
        Held<__half, PACK> x[ROWS];
#pragma unroll
        for (int r = 0, row = walk.first_row; r < ROWS; r++, row += walk.step)
            x[r] = load_if<__half, PACK>(walk.has(row), op.x, walk.at(row, op.width));
#pragma unroll
        for (int r = 0, row = walk.first_row; r < ROWS; r++, row += walk.step) {
            sums = sums + widen(x[r]);
            tile.store(walk, row, 0, widen(x[r]) * op.scale);
        }
    });
    if (op.sums)
        store_partial(block_partials(partials, 0, op.width), walk_of<PACK>(op.rows, op.width),
                      sums);
}

/* It only moves bytes, so their type does not matter. */
static __global__ void __launch_bounds__(TILE_THREADS)
    transpose_kernel(Fp8Copies copies, int rows, int width) {
    constexpr int N = FP8_MULTIPLE, ROWS = TILE * TILE / N / TILE_THREADS;
    await_previous_kernel();
    copy_tiles<DTYPE_E4M3, N, 1>(copies, rows, width, false, [&](RowWalk walk, auto tile) {
        Held<uint8_t, N> bytes[ROWS];
#pragma unroll
        for (int r = 0, row = walk.first_row; r < ROWS; r++, row += walk.step)
            bytes[r] = load_if<uint8_t, N>(walk.has(row), copies.plain, walk.at(row, width));
#pragma unroll
        for (int r = 0, row = walk.first_row; r < ROWS; r++, row += walk.step)
            tile.keep(walk, row, 0, bytes[r]);
    });
}

static __global__ void __launch_bounds__(TILE_THREADS, 3) activation_to_fp8_kernel(Activation op) {
    await_previous_kernel();
    copy_tiles<DTYPE_E4M3, HALF_PACK, 1>(
        op.y_copies, op.rows, op.width, false, [&](RowWalk walk, auto tile) {
            activate_rows<__half, HALF_PACK, ROWS_AT_ONCE>(
                op, walk, x_loader<__half, HALF_PACK>(op, walk), tile);
        });
}

static __global__ void __launch_bounds__(TILE_THREADS, 2)
    activation_backward_to_fp8_kernel(ActivationBackward back, float *partials) {
    await_previous_kernel();
    const Activation &op = back.forward;
    Floats<HALF_PACK> dbias = {};
    copy_tiles<DTYPE_E5M2, HALF_PACK, 2>(
        back.dx_copies, op.rows, op.width, op.gated, [&](RowWalk walk, auto tile) {
            const auto load_dy = [&](int row) {
                return load_if<__half, HALF_PACK>(walk.has(row), back.dy, walk.at(row, op.width));
            };
            dbias = dbias + activate_rows_backward<__half, HALF_PACK, ROWS_AT_ONCE>(
                                back, walk, x_loader<__half, HALF_PACK>(op, walk), load_dy, tile);
        });
    if (back.dbias)
        store_partial(block_partials(partials, 0, op.width), walk_of<HALF_PACK>(op.rows, op.width),
                      dbias);
}

/* Each row of the grid leaves a row of partial sums. It has no rows if there is no work. */
static dim3 grid_for(int64_t rows, int64_t width) {
    ASSERT(width % FP8_MULTIPLE == 0);
    if (!has_elements(rows, width))
        return dim3(0, 0);
    const int64_t room = device_workspace_bytes(DEVICE_CUDA) / (width * sizeof(float));
    return dim3(ceil_div(width, TILE), min64(ceil_div(rows, TILE), min64(room, MOST_BLOCKS_DOWN)));
}

static dim3 block_for(int columns_a_thread) {
    return dim3(TILE / columns_a_thread, TILE_THREADS * columns_a_thread / TILE);
}

void transpose_copy(Device *device, Fp8Copies copies, int64_t rows, int64_t width) {
    if (copies.transposed && has_elements(rows, width))
        launch_early(device, transpose_kernel, grid_for(rows, width), block_for(FP8_MULTIPLE),
                     copies, (int)rows, (int)width);
}

void cuda_quantize(Device *device, const Quantize *op) {
    ASSERT(all_pack_aligned(op->x, op->copies.plain, op->copies.transposed));
    const dim3 grid = grid_for(op->rows, op->width);
    if (grid.y)
        launch_early(device,
                     op->type == DTYPE_E4M3 ? quantize_kernel<DTYPE_E4M3>
                                            : quantize_kernel<DTYPE_E5M2>,
                     grid, block_for(PACK), *op, partials_for(device, 1, grid.y, op->width));
    add_partials(device, {DTYPE_F16, op->width, {op->sums}}, grid.y);
}

void activate_to_fp8(Device *device, const Activation &op) {
    ASSERT(op.type == DTYPE_F16 &&
           all_pack_aligned(op.x, op.bias, op.y_copies.plain, op.y_copies.transposed));
    const dim3 grid = grid_for(op.rows, op.width);
    if (grid.y)
        launch_early(device, activation_to_fp8_kernel, grid, block_for(HALF_PACK), op);
}

void activate_backward_to_fp8(Device *device, const ActivationBackward &back) {
    const Activation &op = back.forward;
    ASSERT(op.type == DTYPE_F16 && all_pack_aligned(op.x, op.bias, back.dy, back.dx_copies.plain,
                                                    back.dx_copies.transposed));
    const dim3 grid = grid_for(op.rows, op.width);
    if (grid.y)
        launch_early(device, activation_backward_to_fp8_kernel, grid, block_for(HALF_PACK), back,
                     partials_for(device, 1, grid.y, op.width));
    add_partials(device, {op.type, op.width, {back.dbias}}, grid.y);
}
