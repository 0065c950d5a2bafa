/* Matmuls on cuBLASLt.
 *
 * cuBLASLt is column-major, and sees each of our matrices as its transpose. So it is asked for
 * c' = b' a': our b is its A, our a its B, and its bias, one to a row, is ours, one to a column. */
#include "backend/cuda/matmul/matmul.h"

#include <cublasLt.h>

#include "backend/cuda/library.h"
#include "base/containers.h"
#include "base/log.h"

#define FOR_EACH_FUNCTION(F)        \
    F(Create)                       \
    F(Destroy)                      \
    F(GetVersion)                   \
    F(GetStatusString)              \
    F(Matmul)                       \
    F(MatmulAlgoGetHeuristic)       \
    F(MatmulDescCreate)             \
    F(MatmulDescDestroy)            \
    F(MatmulDescSetAttribute)       \
    F(MatmulPreferenceCreate)       \
    F(MatmulPreferenceDestroy)      \
    F(MatmulPreferenceSetAttribute) \
    F(MatrixLayoutCreate)           \
    F(MatrixLayoutDestroy)

enum {
    /* No kernel needs more, and telling larger alignments apart would let an arena's layout
     * change the algorithm. */
    FULL_ALIGNMENT = 16,
    /* A step uses a few dozen plans, and each new token count adds more. At this many the cache
     * is emptied. */
    MOST_PLANS = 4096,
    FIRST_VERSION_WITH_FP8_ON_ADA = 120103,
};

/* All that the choice of an algorithm may depend on. It is hashed as bytes, so it has no padding.
 */
typedef struct {
    int64_t m, n, k, a_stride, b_stride, c_stride;
    uint16_t type, out_type, tf32;
    uint8_t a_transposed, b_transposed;
    uint16_t a_alignment, b_alignment, c_alignment, bias_alignment; /* the last is 0 for no bias */
} MatmulShape;

typedef struct {
    MatmulShape key;
    cublasLtMatmulDesc_t desc;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulAlgo_t algorithm;
    bool found;
} MatmulPlan;

struct Cublas {
#define F(name) __typeof__(cublasLt##name) *name;
    FOR_EACH_FUNCTION(F)
#undef F
    cublasLtHandle_t handle;
    MatmulPlan *plans; /* a hash map */
    bool warned;
};

static void check(const Cublas *lt, cublasStatus_t status, const char *name) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fatal_error("cublasLt%s: %s", name, lt->GetStatusString(status));
}

#define CALL(lt, name, ...) check(lt, (lt)->name(__VA_ARGS__), #name)

Cublas *cublas_open(Error *error) {
    void *library = library_open("cublasLt", library_cublas_major(), error);
    if (!library)
        return NULL;
    Cublas *lt = NEW(Cublas, 1);
    bool ok = true;
#define F(name) ok = ok && library_find(library, "cublasLt" #name, &lt->name, error);
    FOR_EACH_FUNCTION(F)
#undef F
    if (ok) {
        const cublasStatus_t status = lt->Create(&lt->handle);
        if (status == CUBLAS_STATUS_SUCCESS)
            return lt;
        system_error(error, "cuBLASLt cannot start: %s", lt->GetStatusString(status));
    }
    free(lt);
    return NULL;
}

static void drop_plans(Cublas *lt) {
    for (ptrdiff_t i = 0; i < hmlen(lt->plans); i++) {
        CALL(lt, MatmulDescDestroy, lt->plans[i].desc);
        CALL(lt, MatrixLayoutDestroy, lt->plans[i].a);
        CALL(lt, MatrixLayoutDestroy, lt->plans[i].b);
        CALL(lt, MatrixLayoutDestroy, lt->plans[i].c);
    }
    hmfree(lt->plans);
}

void cublas_close(Cublas *cublas) {
    drop_plans(cublas);
    CALL(cublas, Destroy, cublas->handle);
    free(cublas);
}

/* Describes a matrix that is `rows` by `columns` after any transposition. */
static cublasLtMatrixLayout_t layout_new(const Cublas *lt, DType type, int64_t rows,
                                         int64_t columns, int64_t stride, bool transposed) {
    static const cudaDataType types[] = {[DTYPE_F32] = CUDA_R_32F,
                                         [DTYPE_F16] = CUDA_R_16F,
                                         [DTYPE_BF16] = CUDA_R_16BF,
                                         [DTYPE_E4M3] = CUDA_R_8F_E4M3,
                                         [DTYPE_E5M2] = CUDA_R_8F_E5M2};
    cublasLtMatrixLayout_t layout;
    CALL(lt, MatrixLayoutCreate, &layout, types[type], transposed ? rows : columns,
         transposed ? columns : rows, stride);
    return layout;
}

static void set_option(const Cublas *lt, const MatmulPlan *plan,
                       cublasLtMatmulDescAttributes_t name, int32_t value) {
    CALL(lt, MatmulDescSetAttribute, plan->desc, name, &value, sizeof value);
}

static void set_bias(const Cublas *lt, const MatmulPlan *plan, uintptr_t address) {
    CALL(lt, MatmulDescSetAttribute, plan->desc, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &address,
         sizeof address);
}

/* The heuristic's first choice: it times nothing, so asking again gives the same. */
static void choose_algorithm(const Cublas *lt, MatmulPlan *plan) {
    const uint64_t workspace = device_workspace_bytes(DEVICE_CUDA);
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } limits[] = {
        /* The other ways to split k add the parts in the output's type. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, plan->key.b_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, plan->key.a_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, plan->key.c_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, plan->key.c_alignment},
    };
    cublasLtMatmulPreference_t preference;
    CALL(lt, MatmulPreferenceCreate, &preference);
    CALL(lt, MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         &workspace, sizeof workspace);
    for (int i = 0; i < COUNT_OF(limits); i++)
        CALL(lt, MatmulPreferenceSetAttribute, preference, limits[i].name, &limits[i].value,
             sizeof limits[i].value);

    cublasLtMatmulHeuristicResult_t best = {0};
    int count = 0;
    const cublasStatus_t status = lt->MatmulAlgoGetHeuristic(
        lt->handle, plan->desc, plan->b, plan->a, plan->c, plan->c, preference, 1, &best, &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ARCH_MISMATCH)
        check(lt, status, "MatmulAlgoGetHeuristic");
    CALL(lt, MatmulPreferenceDestroy, preference);
    plan->found =
        status == CUBLAS_STATUS_SUCCESS && count > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    plan->algorithm = best.algo;
}

static MatmulPlan plan_new(const Cublas *lt, MatmulShape s) {
    MatmulPlan plan = {
        .key = s,
        .a = layout_new(lt, s.type, s.m, s.k, s.a_stride, s.a_transposed),
        .b = layout_new(lt, matmul_b_type(s.type), s.k, s.n, s.b_stride, s.b_transposed),
        .c = layout_new(lt, s.out_type, s.m, s.n, s.c_stride, false),
    };
    CALL(lt, MatmulDescCreate, &plan.desc,
         s.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    set_option(lt, &plan, CUBLASLT_MATMUL_DESC_TRANSA, s.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set_option(lt, &plan, CUBLASLT_MATMUL_DESC_TRANSB, s.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (s.bias_alignment) {
        set_option(lt, &plan, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        set_bias(lt, &plan, s.bias_alignment); /* the heuristic looks only at its alignment */
    }
    choose_algorithm(lt, &plan);
    return plan;
}

/* The alignment that every row of a matrix has. */
static uint16_t alignment_of(const void *matrix, int64_t stride, DType type) {
    const uintptr_t bits =
        (uintptr_t)matrix | (uintptr_t)(stride * dtype_size(type)) | FULL_ALIGNMENT;
    return bits & -bits;
}

/* Valid until the next call. */
static const MatmulPlan *plan_for(Cublas *lt, const Matmul *op, bool tf32) {
    const MatmulShape shape = {
        .m = op->m,
        .n = op->n,
        .k = op->k,
        .a_stride = op->a_stride,
        .b_stride = op->b_stride,
        .c_stride = op->c_stride,
        .type = op->type,
        .out_type = op->out_type,
        .tf32 = tf32 && op->type == DTYPE_F32,
        .a_transposed = op->a_transposed,
        .b_transposed = op->b_transposed,
        .a_alignment = alignment_of(op->a, op->a_stride, op->type),
        .b_alignment = alignment_of(op->b, op->b_stride, op->type),
        .c_alignment = min64(alignment_of(op->c, op->c_stride, op->out_type),
                             alignment_of(op->residual, 0, op->out_type)),
        .bias_alignment = op->bias ? alignment_of(op->bias, 0, op->type) : 0,
    };
    const MatmulPlan *known = hmgetp_null(lt->plans, shape);
    if (known)
        return known;
    if (hmlen(lt->plans) == MOST_PLANS)
        drop_plans(lt);
    MatmulPlan plan = plan_new(lt, shape);
    hmputs(lt->plans, plan);
    return hmgetp(lt->plans, shape);
}

/* False, with nothing queued, when cuBLASLt has no kernel for it. */
static bool try_library(Device *device, const Matmul *op) {
    /* cuBLASLt's bias must have the output's type. */
    if (op->k == 0 || (op->bias && op->out_type != matmul_bias_type(op->type)))
        return false;
    Cublas *lt = cuda_of(device)->cublas;
    const MatmulPlan *plan = plan_for(lt, op, device->tf32);
    if (!plan->found)
        return false;
    if (op->bias)
        set_bias(lt, plan, (uintptr_t)op->bias);
    const float keep = op->add ? 1 : 0;
    const void *old = op->residual ? op->residual : op->c;
    const cublasStatus_t status =
        lt->Matmul(lt->handle, plan->desc, &op->scale, op->b, plan->b, op->a, plan->a, &keep, old,
                   plan->c, op->c, plan->c, &plan->algorithm, device->workspace,
                   device_workspace_bytes(DEVICE_CUDA), compute_stream(device));
    /* The heuristic does not check everything that its kernel needs. */
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        return false;
    check(lt, status, "Matmul");
    return true;
}

static void warn_if_slow(Cublas *lt, const Matmul *op) {
    if (lt->warned || (double)op->m * (double)op->n * (double)op->k < 1e9)
        return;
    lt->warned = true;
    log_warning("cuBLASLt has no %s matmul of %s x %s x %s for this GPU, so a far slower one runs",
                dtype_name(op->type), format_count(op->m).text, format_count(op->n).text,
                format_count(op->k).text);
}

static void fail_for_fp8(Device *device, const Matmul *op) {
    if (device->gpu.capability == SM_ADA &&
        cuda_of(device)->cublas->GetVersion() < FIRST_VERSION_WITH_FP8_ON_ADA)
        fatal_error("fp8 on the %s needs cuBLAS 12.1.3 or later; install a newer CUDA toolkit, or "
                    "turn fp8 off",
                    device->name);
    fatal_error("cuBLASLt has no 8-bit matmul of %s x %s x %s for this GPU; turn fp8 off",
                format_count(op->m).text, format_count(op->n).text, format_count(op->k).text);
}

/* All of the op but its low-rank term. */
static void multiply(Device *device, Matmul op) {
    op = matmul_with_strides(op);
    op.low_rank.rank = 0;
    if (matmul_skinny(device, &op) || cuda_matmul_residual(device, &op, (Dropout){0}) ||
        matmul_small(device, &op) || matmul_fp32(device, &op) || try_library(device, &op))
        return;

    if (op.residual)
        device_copy(device, STREAM_COMPUTE, op.c, op.residual, op.m * op.n * dtype_size(DTYPE_F32));
    op.residual = NULL;

    /* Write the bias first and let cuBLASLt add to it, unless that costs a rounding to 16 bits. */
    if (op.bias && op.k && (op.out_type == DTYPE_F32 || !op.add)) {
        Matmul bias_alone = op;
        bias_alone.k = 0;
        matmul_plain(device, &bias_alone);
        op.bias = NULL;
        op.add = true;
        if (try_library(device, &op))
            return;
    }
    if (dtype_size(op.type) == 1 && op.k)
        fail_for_fp8(device, &op);
    warn_if_slow(cuda_of(device)->cublas, &op);
    matmul_plain(device, &op);
}

void cuda_matmul(Device *device, const Matmul *op) {
    if (op->m == 0 || op->n == 0)
        return;
    if (op->low_rank.rank && matmul_hopper(device, op))
        return;
    multiply(device, *op);
    if (op->low_rank.rank)
        multiply(device, matmul_of_low_rank(*op));
}
