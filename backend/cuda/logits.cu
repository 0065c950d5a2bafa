/* The losses of logits. A block takes one softmax at a time. */
#include "backend/cuda/logits.cuh"

enum { MOST_LOSS_BLOCKS = 1 << 16, SPAN_THREADS = 128, CLASS_THREADS = 128 };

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
            const LogitSoftmax softmax = softmax_of<N>(logits);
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
        const LogitSoftmax softmax = softmax_of<1>({logits, loss.width, 1});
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
    const LogitSoftmax softmax = softmax_of<1>(logits);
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
