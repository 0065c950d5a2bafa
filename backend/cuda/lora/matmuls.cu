/* The thin matmuls of LoRA adapters, in one pass over the wide matrix, whose bytes are all their
 * cost. A block takes a slab of columns, a run of rows and RANK_TILE ranks of one adapter. The
 * projection sums over slabs and the gradient over runs, so each block leaves partial sums in the
 * op's scratch, and a second kernel adds those in a fixed order. */
#include "backend/cuda/lora/finish.cuh"
#include "backend/cuda/lora/parts_mma.cuh"
#include "backend/cuda/lora/parts_plain.cuh"

static bool suits_tensor_cores(const AdapterMatmuls &op) {
    const Adapters &adapters = op.adapters;
    bool suits = dtype_size(adapters.type) == 2 && adapters.width % PACK == 0 &&
                 op.wide_stride % PACK == 0 && pack_aligned(op.wide) && pack_aligned(op.thin);
    for (int i = 0; i < adapters.count; i++)
        suits &= adapters.first_columns[i] % PACK == 0 && pack_aligned(adapters.weights[i]);
    return suits;
}

typedef void PartsKernel(Work);

template <typename T> static PartsKernel *mma_kernel_for(const AdapterMatmuls &op) {
    if (op.dropout.rate > 0)
        return op.projection ? adapter_mma_kernel<T, true, false, true>
                             : adapter_mma_kernel<T, false, true, true>;
    if (op.projection && op.thin)
        return adapter_mma_kernel<T, true, true, false>;
    return op.projection ? adapter_mma_kernel<T, true, false, false>
                         : adapter_mma_kernel<T, false, true, false>;
}

template <typename T> static void launch(Device *device, const AdapterMatmuls &op) {
    const Adapters &adapters = op.adapters;
    const bool uses_mma = has_mma(device, adapters.type) && suits_tensor_cores(op);
    PartsKernel *kernel = adapter_plain_kernel<T>;
    if constexpr (sizeof(T) == 2)
        kernel = uses_mma ? mma_kernel_for<T>(op) : kernel;

    Work work = {op, (int)ceil_div(adapters.width, uses_mma ? (int)MMA_SLAB : (int)PLAIN_SLAB)};
    const int64_t tiles = adapters.count * ceil_div(adapters.rank, RANK_TILE);
    const int64_t resident = BLOCKS_PER_SM * device->gpu.sm_count / (tiles * work.slabs);
    const int64_t runs = min64(max64(resident, 1), adapter_most_runs(&op));
    work.run_rows = (int)round_up(max64(ceil_div(op.rows, runs), 1), STEP_ROWS);
    work.runs = (int)ceil_div(op.rows, work.run_rows);
    work.projection_parts = (float *)op.scratch;
    work.gradient_parts = work.projection_parts + adapter_projection_parts(&op);
    if (work.runs > 0)
        launch_early(device, kernel, dim3(tiles, work.slabs, work.runs), THREADS, work);

    const int64_t columns = thin_width(&adapters);
    const int64_t gradient_blocks = op.thin ? ceil_div(columns * adapters.width, WARP) : 0;
    const int64_t projection_blocks =
        op.projection ? ceil_div(op.rows * columns, EACH * THREADS) : 0;
    if (gradient_blocks + projection_blocks > 0)
        launch_early(device, adapter_finish_kernel<T>, gradient_blocks + projection_blocks, THREADS,
                     work, gradient_blocks);
}

void cuda_adapter_matmuls(Device *device, const AdapterMatmuls *op) {
    ASSERT(op->rows < 1 << 30 && pack_aligned(op->scratch));
    ASSERT(op->dropout.rate == 0 || !op->projection || !op->thin);
    if (op->projection || op->thin)
        WITH_TYPE(op->adapters.type, T, launch<T>(device, *op));
}
