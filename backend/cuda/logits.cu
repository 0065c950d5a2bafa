/* What is done with logits: the losses, and the likeliest columns.
 *
 * A block takes one softmax and passes over it several times. Only the first pass goes to memory:
 * for a vocabulary the block fills an SM, whose cache holds the row. */
#include "backend/cuda/approximate.cuh"
#include "backend/cuda/tiles.cuh"

enum { MOST_THREADS = 1024, MOST_LOSS_BLOCKS = 1 << 16, SPAN_THREADS = 128, CLASS_THREADS = 128 };
enum { QUAD = 4, IN_FLIGHT = 4 }; /* logits in 16 bytes; loads that a thread issues together */

/* The logits of one softmax. Packs are read only where `step` is 1 and the row is padded to them.
 */
struct Logits {
    const float *first;
    int64_t count, step;
};

/* Calls visit(index, pack) on this thread's share of the packs. Logits past the end read `fill`. */
template <int N, typename Visit>
DEVICE_FN void for_each_pack(Logits logits, float fill, Visit visit) {
    const int stride = blockDim.x * N;
    for (int64_t base = threadIdx.x * N; base < logits.count; base += IN_FLIGHT * stride) {
        Floats<N> x[IN_FLIGHT];
#pragma unroll
        for (int p = 0; p < IN_FLIGHT; p++) {
            const int64_t index = base + p * stride;
            x[p] =
                widen(load_if<float, N>(index < logits.count, logits.first, index * logits.step));
        }
#pragma unroll
        for (int p = 0; p < IN_FLIGHT; p++) {
            const int64_t index = base + p * stride;
            const int left = min64(logits.count - index, N);
            if (left <= 0)
                break;
#pragma unroll
            for (int i = 1; i < N; i++)
                x[p].at[i] = i < left ? x[p].at[i] : fill;
            visit(index, x[p]);
        }
    }
}

/* The peak is kept apart from the logarithm, as their sum would round away small losses. */
struct Softmax {
    float peak, sum; /* of exp(logit - peak); NaN if a logit is NaN or +inf */

    __device__ float chance(float logit) const {
        return quick_exp(logit - peak) * quick_reciprocal(sum);
    }
    __device__ float log_chance(float logit) const {
        return logit - peak - logf(sum);
    }
};

template <int N> DEVICE_FN Softmax softmax_of(Logits logits) {
    float peak = -INFINITY, sum = 0;
    for_each_pack<N>(logits, -INFINITY, [&](int64_t, Floats<N> x) {
#pragma unroll
        for (int i = 0; i < N; i++)
            peak = fmaxf(peak, x.at[i]);
    });
    peak = block_max(peak);
    for_each_pack<N>(logits, -INFINITY, [&](int64_t, Floats<N> x) {
#pragma unroll
        for (int i = 0; i < N; i++)
            sum += quick_exp(x.at[i] - peak);
    });
    return {peak, block_sum(sum)};
}

/* A logit and its column as one number that is larger for the better candidate, and never 0. */
typedef unsigned long long Rank;
constexpr Rank ABOVE_ALL = ~0ull;

DEVICE_FN Rank rank_of(float logit, int64_t column) {
    const uint32_t bits = __float_as_uint(logit + 0.0f); /* -0 ties with 0 */
    return (Rank)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | (uint32_t)(INT32_MAX - column);
}

DEVICE_FN int32_t column_of(Rank rank) {
    return INT32_MAX - (int32_t)(uint32_t)rank;
}

/* This thread's best candidate under `limit`, or 0. */
template <int N> DEVICE_FN Rank best_below(Logits logits, Rank limit) {
    Rank best = 0;
    for_each_pack<N>(logits, -INFINITY, [&](int64_t column, Floats<N> x) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const Rank rank = rank_of(x.at[i], column + i);
            best = rank < limit && rank > best ? rank : best;
        }
    });
    return best;
}

DEVICE_FN Rank warp_best(Rank rank) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        rank = max(rank, __shfl_xor_sync(ALL_LANES, rank, step));
    return rank;
}

DEVICE_FN Rank block_best(Rank rank) {
    return warp_best(exchange_between_warps(warp_best(rank), Rank(0)));
}

/* Each thread offers its best candidate. When one is taken, its warp finds that thread's next. */
template <int N> static __global__ void __launch_bounds__(MOST_THREADS) top_k_kernel(TopK op) {
    await_previous_kernel();
    const int64_t row = blockIdx.x;
    const Logits logits = {op.logits + row * op.stride, op.width, 1};
    const Softmax softmax = softmax_of<N>(logits);
    Rank mine = best_below<N>(logits, ABOVE_ALL);
    for (int place = 0; place < op.k; place++) {
        const Rank best = block_best(mine);
        if (!__any_sync(ALL_LANES, mine == best))
            continue;
        const int owner = column_of(best) / N % blockDim.x;
        Rank next = 0;
        for (int64_t i = threadIdx.x % WARP;; i += WARP) {
            const int64_t column = (owner + i / N * blockDim.x) * N + i % N;
            if (column >= op.width)
                break;
            const Rank rank = rank_of(logits.first[column], column);
            next = rank < best && rank > next ? rank : next;
        }
        next = warp_best(next);
        if (mine == best) {
            const float logit = logits.first[column_of(best)];
            op.columns[row * op.k + place] = column_of(best);
            op.scores[row * op.k + place] = op.keeps_logits ? logit : softmax.log_chance(logit);
            mine = next;
        }
    }
}

/* Each block leaves the sum of its losses in `losses`, for add_losses. */
template <int N>
static __global__ void __launch_bounds__(MOST_THREADS, 1)
    cross_entropy_kernel(CrossEntropy op, double *losses) {
    const Loss &loss = op.loss;
    const float weight = loss_weight(&loss);
    const float spread = op.smoothing / loss.width, on_label = 1 - op.smoothing;
    double total = 0;
    for (int64_t row = blockIdx.x; row < loss.rows; row += gridDim.x) {
        const int64_t start = row * loss.stride;
        const Logits logits = {loss.logits + start, loss.width, 1};
        const int32_t label = op.labels[row];
        if (op.best) {
            const Rank best = block_best(best_below<N>(logits, ABOVE_ALL));
            if (threadIdx.x == 0)
                op.best[row] = column_of(best);
        }

        int64_t written = 0;
        if (label >= 0) {
            const float labelled = logits.first[label];
            const Softmax softmax = softmax_of<N>(logits);
            total -= on_label * softmax.log_chance(labelled);
            if (op.smoothing > 0) {
                float below_peak = 0;
                for_each_pack<N>(logits, softmax.peak, [&](int64_t, Floats<N> x) {
                    below_peak -= pack_sum(x - softmax.peak);
                });
                total += spread * block_sum(below_peak) + op.smoothing * logf(softmax.sum);
            }
            if (loss.dlogits)
                for_each_pack<N>(logits, 0, [&](int64_t index, Floats<N> x) {
#pragma unroll
                    for (int i = 0; i < N; i++) {
                        const int32_t column = index + i;
                        const float wanted = column == label ? on_label + spread : spread;
                        x.at[i] = column < (int32_t)loss.width
                                      ? weight * (softmax.chance(x.at[i]) - wanted)
                                      : 0;
                    }
                    store_as(loss.type, loss.dlogits, start + index, x);
                });
            written = round_up(loss.width, N);
        }
        if (loss.dlogits)
            for (int64_t c = written + threadIdx.x * N; c < loss.stride; c += blockDim.x * N)
                store_as<N>(loss.type, loss.dlogits, start + c, {});
    }
    if (threadIdx.x == 0)
        losses[blockIdx.x] = total;
}

/* The next two kernels are for classification, where a row is short and there is one for each
 * example. A block takes a row at a time, and leaves the sum of its losses in `losses`. They write
 * only the gradients that are not zero. */
static __global__ void __launch_bounds__(CLASS_THREADS)
    weighted_cross_entropy_kernel(WeightedCrossEntropy op, double *losses) {
    const Loss &loss = op.loss;
    const float weight = loss_weight(&loss);
    const float spread = op.smoothing / loss.width;
    double own_weights = 0, total = 0;
    for (int64_t c = threadIdx.x; c < loss.width; c += blockDim.x)
        own_weights += op.class_weights[c];
    const float weight_sum = block_sum(own_weights);
    for (int64_t row = blockIdx.x; row < loss.rows; row += gridDim.x) {
        const int32_t label = op.labels[row];
        if (label < 0)
            continue;
        const float *logits = loss.logits + row * loss.stride;
        const Softmax softmax = softmax_of<1>({logits, loss.width, 1});
        const float on_label = (1 - op.smoothing) * op.class_weights[label];
        const float target_sum = on_label + spread * weight_sum;
        for (int64_t c = threadIdx.x; c < loss.width; c += blockDim.x) {
            const float target = spread * op.class_weights[c] + (c == label ? on_label : 0);
            if (target > 0)
                total -= target * softmax.log_chance(logits[c]);
            if (loss.dlogits)
                store_as<1>(loss.type, loss.dlogits, row * loss.stride + c,
                            {weight * (target_sum * softmax.chance(logits[c]) - target)});
        }
    }
    total = block_sum(total);
    if (threadIdx.x == 0)
        losses[blockIdx.x] = total;
}

/* log(1 + exp(x)), in a form that cannot overflow. */
DEVICE_FN float softplus(float x) {
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

DEVICE_FN float logistic(float x) {
    const float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static __global__ void __launch_bounds__(CLASS_THREADS)
    binary_cross_entropy_kernel(BinaryCrossEntropy op, double *losses) {
    const Loss &loss = op.loss;
    const float weight = loss_weight(&loss);
    const float slope = weight / loss.width;
    double total = 0;
    for (int64_t row = blockIdx.x; row < loss.rows; row += gridDim.x)
        for (int64_t c = threadIdx.x; c < loss.width; c += blockDim.x) {
            const float x = loss.logits[row * loss.stride + c];
            const float target = op.targets[row * loss.width + c];
            if (target < 0)
                continue;
            const float yes = target * (op.positive_weights ? op.positive_weights[c] : 1);
            const float no = 1 - target;
            total += yes * softplus(-x) + no * softplus(x);
            if (loss.dlogits)
                store_as<1>(loss.type, loss.dlogits, row * loss.stride + c,
                            {slope * (no * logistic(x) - yes * logistic(-x))});
        }
    total = block_sum(total);
    if (threadIdx.x == 0)
        losses[blockIdx.x] = total / loss.width;
}

/* The grid is [sequences, 2]: a block takes the start or the end. */
static __global__ void __launch_bounds__(SPAN_THREADS)
    span_loss_kernel(AnswerLoss op, double *losses) {
    const Loss &loss = op.loss;
    const float weight = loss_weight(&loss);
    const int64_t sequence = blockIdx.x, side = blockIdx.y, top = op.offsets[sequence];
    const int64_t start = top * loss.stride + side;
    const Logits logits = {loss.logits + start, op.offsets[sequence + 1] - top, loss.stride};
    const int32_t label = op.spans[2 * sequence + side];
    const Softmax softmax = softmax_of<1>(logits);
    if (threadIdx.x == 0)
        losses[2 * sequence + side] = -0.5f * softmax.log_chance(logits.first[label * loss.stride]);
    if (loss.dlogits)
        for_each_pack<1>(logits, 0, [&](int64_t row, Floats<1> x) {
            const float slope = softmax.chance(x.at[0]) - (row == label);
            store_as<1>(loss.type, loss.dlogits, start + row * loss.stride,
                        {0.5f * weight * slope});
        });
}

/* One block: there is a row for each example. */
static __global__ void __launch_bounds__(TILE_THREADS) squared_error_kernel(SquaredError op) {
    const Loss &loss = op.loss;
    const float weight = loss_weight(&loss);
    double total = 0;
    for (int64_t row = threadIdx.x; row < loss.rows; row += TILE_THREADS) {
        const float error = loss.logits[row * loss.stride] - op.targets[row];
        total += error * error;
        if (loss.dlogits)
            store_as<1>(loss.type, loss.dlogits, row * loss.stride, {2 * weight * error});
    }
    total = block_sum(total);
    if (threadIdx.x == 0)
        *loss.total += total;
}

static __global__ void __launch_bounds__(MOST_THREADS)
    add_losses(const double *losses, int64_t count, double *total) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < count; i += MOST_THREADS)
        sum += losses[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        *total += sum;
}

static int threads_for(int64_t packs) {
    return min64(round_up(ceil_div(packs, IN_FLIGHT), WARP), MOST_THREADS);
}

static Loss with_stride(Loss loss) {
    loss.stride = loss.stride ? loss.stride : loss.width;
    return loss;
}

static void clear_gradient(Device *device, const Loss &loss) {
    if (loss.dlogits)
        device_zero(device, loss.dlogits, loss.rows * loss.stride * dtype_size(loss.type));
}

void cuda_cross_entropy(Device *device, const CrossEntropy *args) {
    CrossEntropy op = *args;
    const Loss loss = op.loss = with_stride(op.loss);
    if (loss.rows == 0)
        return;
    const cudaStream_t stream = compute_stream(device);
    const int blocks = min64(loss.rows, MOST_LOSS_BLOCKS);
    double *losses = (double *)device->workspace;
    if (loss.stride % QUAD == 0 && all_pack_aligned(loss.logits, loss.dlogits))
        cross_entropy_kernel<QUAD>
            <<<blocks, threads_for(ceil_div(loss.width, QUAD)), 0, stream>>>(op, losses);
    else
        cross_entropy_kernel<1><<<blocks, threads_for(loss.width), 0, stream>>>(op, losses);
    CUDA_CHECK_LAUNCH();
    add_losses<<<1, MOST_THREADS, 0, stream>>>(losses, blocks, loss.total);
    CUDA_CHECK_LAUNCH();
}

template <typename Op>
static void run_class_loss(Device *device, void (*kernel)(Op, double *), Op op) {
    op.loss = with_stride(op.loss);
    clear_gradient(device, op.loss);
    if (op.loss.rows == 0)
        return;
    const cudaStream_t stream = compute_stream(device);
    const int blocks = min64(op.loss.rows, MOST_LOSS_BLOCKS);
    double *losses = (double *)device->workspace;
    kernel<<<blocks, CLASS_THREADS, 0, stream>>>(op, losses);
    CUDA_CHECK_LAUNCH();
    add_losses<<<1, MOST_THREADS, 0, stream>>>(losses, blocks, op.loss.total);
    CUDA_CHECK_LAUNCH();
}

void cuda_weighted_cross_entropy(Device *device, const WeightedCrossEntropy *op) {
    run_class_loss(device, weighted_cross_entropy_kernel, *op);
}

void cuda_binary_cross_entropy(Device *device, const BinaryCrossEntropy *op) {
    run_class_loss(device, binary_cross_entropy_kernel, *op);
}

void cuda_answer_loss(Device *device, const AnswerLoss *args) {
    AnswerLoss op = *args;
    op.loss = with_stride(op.loss);
    clear_gradient(device, op.loss);
    if (op.sequences == 0)
        return;
    const cudaStream_t stream = compute_stream(device);
    const int64_t count = 2 * (int64_t)op.sequences;
    ASSERT(count * (int64_t)sizeof(double) <= device_workspace_bytes(DEVICE_CUDA));
    double *losses = (double *)device->workspace;
    span_loss_kernel<<<dim3(op.sequences, 2), SPAN_THREADS, 0, stream>>>(op, losses);
    CUDA_CHECK_LAUNCH();
    add_losses<<<1, MOST_THREADS, 0, stream>>>(losses, count, op.loss.total);
    CUDA_CHECK_LAUNCH();
}

void cuda_squared_error(Device *device, const SquaredError *args) {
    SquaredError op = *args;
    op.loss = with_stride(op.loss);
    clear_gradient(device, op.loss);
    if (op.loss.rows == 0)
        return;
    squared_error_kernel<<<1, TILE_THREADS, 0, compute_stream(device)>>>(op);
    CUDA_CHECK_LAUNCH();
}

void cuda_top_k(Device *device, const TopK *args) {
    TopK op = *args;
    op.stride = op.stride ? op.stride : op.width;
    if (op.rows == 0 || op.k == 0)
        return;
    if (op.stride % QUAD == 0 && pack_aligned(op.logits))
        launch_early(device, top_k_kernel<QUAD>, op.rows, threads_for(ceil_div(op.width, QUAD)),
                     op);
    else
        launch_early(device, top_k_kernel<1>, op.rows, threads_for(op.width), op);
}
