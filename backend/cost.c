#include "backend/cost.h"

#include <math.h>

#include "backend/attention.h"

/* Shares of the peak rates that long kernels reach, as measured on an H100. */
static const double MEMORY_EFFICIENCY = 0.8;

static double matmul_efficiency(GpuMath math) {
    switch (math) {
    case GPU_MATH_FP32: return 0.72;
    case GPU_MATH_TF32: return 0.5;
    case GPU_MATH_SPLIT_FP32: return 0.54; /* its kernel must also split the operands */
    default: return 0.66;
    }
}

DeviceRates device_rates_of_gpu(const GpuInfo *gpu, bool tf32) {
    DeviceRates rates = {.scalar_flops = gpu_peak_flops(gpu, GPU_MATH_FP32),
                         .memory_bytes = MEMORY_EFFICIENCY * gpu->memory_bandwidth,
                         .op_seconds = 2.5e-6,
                         .has_wgmma = gpu->has_wgmma,
                         .sm_count = gpu->sm_count};
    for (DType type = 0; type < COUNT_OF(rates.matmul_flops); type++) {
        const GpuMath math = gpu_math_of(gpu, type, tf32);
        rates.matmul_flops[type] = matmul_efficiency(math) * gpu_peak_flops(gpu, math);
    }
    return rates;
}

/* The CPU widens every type to fp32, and a core with AVX2 sustains about 60 GFLOP/s. */
DeviceRates device_rates_of_cpu(int threads) {
    DeviceRates rates = {.scalar_flops = 6e10 * threads,
                         .memory_bytes = fmin(1e10 * threads, 4e10),
                         .op_seconds = 1e-5};
    for (int type = 0; type < COUNT_OF(rates.matmul_flops); type++)
        rates.matmul_flops[type] = rates.scalar_flops;
    return rates;
}

double cost_of_bytes(const DeviceRates *rates, double bytes) {
    return rates->op_seconds + bytes / rates->memory_bytes;
}

/* The bytes of a matrix, or 0 if the op was not given it. */
static double bytes_of(const void *matrix, DType type, int64_t rows, int64_t width) {
    return matrix ? (double)rows * (double)width * (double)dtype_size(type) : 0;
}

static double cost_of_matmul(const DeviceRates *rates, const Matmul *op) {
    const int64_t depth = op->k + op->low_rank.rank;
    const double flops = 2 * (double)op->m * (double)op->n * (double)depth;
    const double bytes = bytes_of(op->a, op->type, op->m + op->n, depth) +
                         (1 + op->add) * bytes_of(op->c, op->out_type, op->m, op->n);
    return rates->op_seconds +
           fmax(flops / rates->matmul_flops[op->type], cost_of_bytes(rates, bytes));
}

static double cost_of_adapter_matmuls(const DeviceRates *rates, const AdapterMatmuls *op) {
    const Adapters *adapters = &op->adapters;
    const int64_t columns = adapters->width * (adapters->transposed ? adapters->count : 1);
    const double partial_sums = (double)adapter_scratch_bytes(op);
    return rates->op_seconds +
           cost_of_bytes(rates, bytes_of(op, adapters->type, op->rows, columns) + partial_sums);
}

static double cost_of_adapter_expand(const DeviceRates *rates, const AdapterExpand *op) {
    return cost_of_bytes(rates, 2 * bytes_of(op, op->wide_type, op->rows, op->adapters.width));
}

static double cost_of_column_sum(const DeviceRates *rates, const ColumnSum *op) {
    return rates->op_seconds + cost_of_bytes(rates, bytes_of(op->x, op->type, op->rows, op->width));
}

/* A norm writes the plain copy, and a second kernel reads that and writes the transposed one. */
static double cost_of_norm_copies(const DeviceRates *rates, Fp8Copies copies, double count) {
    return copies.plain ? cost_of_bytes(rates, (copies.transposed ? 3 : 1) * count) : 0;
}

static double cost_of_add_norm(const DeviceRates *rates, const AddNorm *op) {
    const int sums = 1 + !!op->x + !!op->residual;
    return cost_of_norm_copies(rates, op->y_copies, (double)(op->rows * op->width)) +
           cost_of_bytes(rates, sums * bytes_of(op->sum, op->sum_type, op->rows, op->width) +
                                    bytes_of(op->y, op->type, op->rows, op->width));
}

static double cost_of_add_norm_backward(const DeviceRates *rates, const AddNormBackward *op) {
    const int sums = !!op->sum + !!op->dsum_in + !!op->dsum, others = !!op->dy + !!op->dx;
    return rates->op_seconds +
           cost_of_norm_copies(rates, op->dx_copies, (double)(op->rows * op->width)) +
           cost_of_bytes(rates, sums * bytes_of(op, op->sum_type, op->rows, op->width) +
                                    others * bytes_of(op, op->type, op->rows, op->width));
}

static double cost_of_activation(const DeviceRates *rates, const Activation *op) {
    return cost_of_bytes(rates, (2 + op->gated) * bytes_of(op, op->type, op->rows, op->width));
}

static double cost_of_activation_backward(const DeviceRates *rates, const ActivationBackward *op) {
    const Activation *forward = &op->forward;
    return cost_of_bytes(rates, (3 + 2 * forward->gated) *
                                    bytes_of(op, forward->type, forward->rows, forward->width));
}

static double cost_of_quantize(const DeviceRates *rates, const Quantize *op) {
    const int per_element = 3 + !!op->copies.transposed;
    return cost_of_bytes(rates, per_element * (double)op->rows * (double)op->width);
}

/* The work of one pass of a set of attention kernels, fitted to their times on an H100. */
typedef struct {
    int kernels;
    int matmuls;        /* that have a score for each query and key */
    double score_flops; /* the softmax, mask and dropout of a score, in fp32 at the peak rate */
    int tensors;        /* arrays of queries, keys, values and outputs that are read or written */
    double exposed;     /* the share of their traffic that no arithmetic hides */
} AttentionWork;

typedef struct {
    AttentionWork forward, backward;
} AttentionKernels;

static const AttentionKernels *attention_kernels(const DeviceRates *rates, const Attention *op) {
    static const AttentionKernels USUAL = {{1, 2, 43, 4, 0}, {3, 5, 130, 8, 0}};
    /* These two compute the scores in each of two backward kernels. Hopper's run the softmax beside
     * the tensor cores, so what is left in short sequences is the start and end of each tile. */
    static const AttentionKernels HOPPER = {{1, 2, 8, 4, 0.5}, {2, 7, 18, 8, 0.5}};
    static const AttentionKernels DISENTANGLED = {{1, 6, 86, 4, 0}, {5, 19, 260, 12, 0}};
    static const AttentionKernels ONE_PASS = {{1, 2, 8, 4, 0.5}, {1, 5, 26, 8, 0.5}};
    if (is_disentangled(op))
        return &DISENTANGLED;
    if (!rates->has_wgmma || !attention_suits_wgmma(op))
        return &USUAL;
    return attention_suits_one_pass(op, rates->sm_count) ? &ONE_PASS : &HOPPER;
}

static double attention_seconds(const DeviceRates *rates, const Attention *op, AttentionWork work) {
    enum { TILE = 64 }; /* a query is scored against whole tiles of keys */
    const double all_keys = (double)op->k_rows / (double)max64(op->sequences, 1);
    const double keys = op->window ? fmin(all_keys, 2.0 * op->window + TILE) : all_keys;
    const double scores = (op->causal ? 0.75 : 1) * op->heads * (double)op->q_rows * keys;
    const double compute =
        scores * (2.0 * work.matmuls * op->head_size / rates->matmul_flops[op->type] +
                  work.score_flops * (op->bias ? 1.3 : 1) / rates->scalar_flops);
    const int64_t width = (int64_t)op->heads * op->head_size;
    const double bytes = work.tensors * bytes_of(op, op->type, op->q_rows + op->k_rows, width) / 2;
    const double traffic = cost_of_bytes(rates, bytes);
    return work.kernels * rates->op_seconds + fmax(compute + work.exposed * traffic, traffic);
}

static double cost_of_attention(const DeviceRates *rates, const Attention *op) {
    return attention_seconds(rates, op, attention_kernels(rates, op)->forward);
}

static double cost_of_attention_backward(const DeviceRates *rates, const AttentionBackward *op) {
    return attention_seconds(rates, &op->forward, attention_kernels(rates, &op->forward)->backward);
}

static double cost_of_rotary(const DeviceRates *rates, const Rotary *op) {
    const int64_t width = (int64_t)op->heads * op->head_size;
    return cost_of_bytes(rates, 2 * bytes_of(op->x, op->type, op->rows, width));
}

static double cost_of_gather(const DeviceRates *rates, const Gather *op) {
    return cost_of_bytes(rates, 2 * bytes_of(op, op->out_type, op->rows, op->width));
}

static double cost_of_scatter(const DeviceRates *rates, const Scatter *op) {
    const int64_t written = op->add ? op->rows : op->table_rows;
    return cost_of_bytes(rates, bytes_of(op, op->type, op->rows, op->width) +
                                    bytes_of(op, op->table_type, written, op->width));
}

static double cost_of_convert(const DeviceRates *rates, const Convert *op) {
    return cost_of_bytes(rates, bytes_of(op, op->from_type, 1, op->count) +
                                    (1 + op->add) * bytes_of(op, op->to_type, 1, op->count));
}

static double cost_of_cross_entropy(const DeviceRates *rates, const CrossEntropy *op) {
    const Loss *loss = &op->loss;
    return cost_of_bytes(rates, 2 * bytes_of(op, DTYPE_F32, loss->rows, loss->stride) +
                                    bytes_of(loss->dlogits, loss->type, loss->rows, loss->stride));
}

/* The other ops of a model are small. The planner prices the optimizer's ops by itself. */
static double cost_of_small_op(const DeviceRates *rates, const void *op) {
    return rates->op_seconds;
}

/* clang-format off */
#define COST_OF(op) _Generic(op,                                  \
    const Matmul *: cost_of_matmul,                               \
    const AdapterMatmuls *: cost_of_adapter_matmuls,              \
    const AdapterExpand *: cost_of_adapter_expand,                \
    const ColumnSum *: cost_of_column_sum,                        \
    const AddNorm *: cost_of_add_norm,                            \
    const AddNormBackward *: cost_of_add_norm_backward,           \
    const Activation *: cost_of_activation,                       \
    const ActivationBackward *: cost_of_activation_backward,      \
    const Quantize *: cost_of_quantize,                           \
    const Attention *: cost_of_attention,                         \
    const AttentionBackward *: cost_of_attention_backward,        \
    const Rotary *: cost_of_rotary,                               \
    const Gather *: cost_of_gather,                               \
    const Scatter *: cost_of_scatter,                             \
    const Convert *: cost_of_convert,                             \
    const CrossEntropy *: cost_of_cross_entropy,                  \
    default: cost_of_small_op)
/* clang-format on */

#define OP(name, Args)                                             \
    void cost_meter_add_##name(CostMeter *meter, const Args *op) { \
        meter->seconds += COST_OF(op)(meter->rates, op);           \
        meter->ops++;                                              \
    }
FOR_EACH_OP(OP)
#undef OP
