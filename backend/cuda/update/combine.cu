/* What LAMB and Adafactor do with a whole tensor between two passes over its chunks. */
#include "backend/cuda/update/quads.cuh"

DEVICE_FN void combine_chunk_sums(const Combine *op, const Chunk *first) {
    const Rule rule = update_rule(op);
    ChunkSums *sums = chunk_sums_at(op, first->index);
    const int count = first->tensor.chunk_count;
    const double weights = sum_values(&sums->weights, count, sizeof(ChunkSums));
    const double directions = sum_values(&sums->directions, count, sizeof(ChunkSums));
    if (threadIdx.x == 0)
        sums->rate = tensor_rate(&rule, first, weights, directions);
}

DEVICE_FN void combine_rows(const Combine *op, const Chunk *chunk) {
    const Rule rule = update_rule(op);
    float *factors = tensor_factors(op, chunk).rows;
    float *scratch = tensor_scratch(op, chunk).rows;
    const int rows = chunk->tensor.rows;
    for (int64_t row = threadIdx.x; row < rows; row += THREADS)
        factors[row] = adafactor_blend(&rule, factors[row], scratch[row]);
    __syncthreads();
    const double mean = sum_values(factors, rows, sizeof(float)) / rows;
    for (int64_t row = threadIdx.x; row < rows; row += THREADS)
        scratch[row] = adafactor_row_scale(factors[row], mean);
}

DEVICE_FN void combine_column(const Combine *op, const Chunk *chunk, int64_t column) {
    const Rule rule = update_rule(op);
    float *factor = tensor_factors(op, chunk).columns + column;
    float *scratch = tensor_scratch(op, chunk).columns + column;
    double sum = 0;
#pragma unroll 16
    for (int64_t part = 0; part < chunk->tensor.chunk_count; part++)
        sum += scratch[part * chunk->tensor.columns];
    *factor = adafactor_blend(&rule, *factor, sum / chunk->tensor.rows);
    *scratch = adafactor_column_scale(*factor);
}

/* A tensor's work is divided among the blocks of its chunks. */
__global__ static void combine_kernel(Combine op) {
    const Chunk chunk = op.run.chunks[blockIdx.x];
    const int64_t part = chunk.index - chunk.tensor.first_chunk, parts = chunk.tensor.chunk_count;
    if (op.grad_stats->skip)
        return;
    if (pass_measures(op.rule.kind, op.pass)) {
        if (part == 0)
            combine_chunk_sums(&op, &chunk);
        return;
    }
    for (int64_t column = part * THREADS + threadIdx.x; column < chunk.tensor.columns;
         column += parts * THREADS)
        combine_column(&op, &chunk, column);
    if (part == parts - 1)
        combine_rows(&op, &chunk);
}

void cuda_combine(Device *device, const Combine *op) {
    ASSERT(combine_is_sound(op));
    if (op->run.count == 0)
        return;
    combine_kernel<<<op->run.count, THREADS, 0, compute_stream(device)>>>(*op);
    CUDA_CHECK_LAUNCH();
}
