/* The sums of the gradient's squares, and the check that turns them into its norm. */
#include "backend/cuda/update/quads.cuh"

/* sum + square64(x) with the same bits, in one fp64 instruction in place of three: GeForce GPUs run
 * those, conversions included, at 1/64 of the rate of fp32. Moving the bits of x into a double
 * without correcting the exponent's bias gives x / 2^896, and correcting it twice gives x * 2^896.
 * Their product is the exact square, for zero, infinity and NaN too, but not for a subnormal x. */
template <typename T> DEVICE_FN double add_square(double sum, float x) {
    const uint32_t bits = __float_as_uint(x) & 0x7fffffff;
    constexpr bool MAY_BE_SUBNORMAL = !IS_FP16<T>; /* no fp16 number is that small */
    if (MAY_BE_SUBNORMAL && __builtin_expect(bits - 1 < 0x7fffff, false))
        return sum + square64(x);
    const int high = (int)(bits >> 3), low = (int)(bits << 29);
    return fma(__hiloint2double(high, low), __hiloint2double(high + (2 * 896 << 20), low), sum);
}

/* `T` is the type in which the values were stored. */
template <typename T> DEVICE_FN void add_squares(Lanes *lanes, Quad quad) {
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        lanes->at[k] = add_square<T>(lanes->at[k], quad.at[k]);
}

/* The ops of one launch, which has a block for each of their chunks. */
struct SquareSumsList {
    static constexpr int MOST = 64;
    SquareSums of[MOST];
    int32_t first_blocks[MOST]; /* past the last op, INT32_MAX */

    __device__ int index_of(int block) const {
        int index = 0;
#pragma unroll
        for (int step = MOST / 2; step > 0; step /= 2)
            index += first_blocks[index + step] <= block ? step : 0;
        return index;
    }
};

/* A thread has many loads in flight, and several blocks share an SM, so that some load while others
 * add. Zeros change no sum. */
template <typename T>
__global__ static void __launch_bounds__(THREADS, 4)
    square_sums_kernel(const __grid_constant__ SquareSumsList list) {
    constexpr int BATCH = 32 / sizeof(T);
    const int index = list.index_of(blockIdx.x), place = blockIdx.x - list.first_blocks[index];
    const SquareSums &op = list.of[index];
    prefetch_line(op.run.chunks + place);
    await_previous_kernel();
    const Chunk chunk = op.run.chunks[place];
    const int64_t start = chunk.offset - op.run.origin;
    const bool wide = chunk.count % QUAD == 0 && quads_fit(op.type, op.gradient, start);
    Lanes lanes = {};
    int i = QUAD * threadIdx.x;
    for (; wide && i < chunk.count; i += BATCH * SUM_LANES) {
        Held<T, QUAD> quads[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            quads[b] = load_if<T, QUAD>(i + b * SUM_LANES < chunk.count, op.gradient,
                                        start + i + b * SUM_LANES);
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            add_squares<T>(&lanes, widen(quads[b]));
    }
#pragma unroll 2
    for (; i < chunk.count; i += SUM_LANES)
        add_squares<T>(&lanes, load_quad<T>(op.gradient, start + i, chunk.count - i, false));
    const double sum = fold(lanes);
    if (threadIdx.x == 0)
        op.squares[place] = sum;
}

bool cuda_all_square_sums(Device *device, const SquareSums *ops, int count) {
    for (int first = 0; first < count; first += SquareSumsList::MOST) {
        SquareSumsList list = {};
        int32_t blocks = 0;
        for (int i = 0; i < SquareSumsList::MOST; i++) {
            const bool real = first + i < count;
            list.first_blocks[i] = real ? blocks : INT32_MAX;
            list.of[i] = real ? ops[first + i] : SquareSums{};
            blocks += list.of[i].run.count;
        }
        if (blocks > 0)
            WITH_TYPE(ops->type, T,
                      launch_early(device, square_sums_kernel<T>, blocks, THREADS, list));
    }
    return true;
}

void cuda_square_sums(Device *device, const SquareSums *op) {
    cuda_all_square_sums(device, op, 1);
}

__global__ static void grad_check_kernel(GradCheck op) {
    const double total = sum_values(op.squares, op.count, sizeof(double));
    if (threadIdx.x == 0)
        grad_check_total(&op, total);
}

void cuda_grad_check(Device *device, const GradCheck *op) {
    grad_check_kernel<<<1, THREADS, 0, compute_stream(device)>>>(*op);
    CUDA_CHECK_LAUNCH();
}
