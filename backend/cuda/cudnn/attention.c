/* The attention ops on cuDNN. They replace two entries in a copy of the CUDA back end's
 * table. */
#include <math.h>

#include "backend/cuda/cudnn/patterns.h"
#include "backend/cuda/cudnn/staging.h"
#include "base/containers.h"
#include "base/log.h"

typedef struct {
    Backend backend; /* first, so that a device's backend pointer leads here */
    const Backend *native;
    Cudnn *cudnn;
    CudnnPass backward;
    struct {
        Pattern key;
        CudnnPlan *value; /* NULL where cuDNN has none */
    } * plans;            /* a hash map */
    bool warned;
} Overlay;

static Overlay *overlay_of(const Device *device) {
    return (Overlay *)device->backend;
}

static bool is_aligned(const void *rows, int64_t stride) {
    return (uintptr_t)rows % 16 == 0 && stride % 8 == 0;
}

/* Keys are packed when one array of offsets gives both their bounds. */
static bool suits(const Attention *op) {
    return !cudnn_objection(NULL, op->type, op->head_size) && op->q_rows > 0 && !op->bias &&
           !op->causal && !op->window && !is_disentangled(op) && op->k_end == op->k_begin + 1 &&
           is_aligned(op->q, op->q_stride) && is_aligned(op->k, op->kv_stride) &&
           is_aligned(op->v, 0) && is_aligned(op->out, 0);
}

static CudnnPlan *plan_new(Overlay *overlay, const Pattern *pattern) {
    const CudnnBucket *bucket = &pattern->bucket;
    const CudnnWorkspace at = cudnn_workspace(*bucket, pattern->pass);
    Graph graph = {0};
    pattern_draw(pattern, &graph);
    Error error;
    CudnnPlan *plan = cudnn_plan_new(overlay->cudnn, &graph, at.bytes - at.library,
                                     overlay->backward == CUDNN_BACKWARD, &error);
    if (!plan && !overlay->warned)
        log_warning("attention: our kernel runs in place of cuDNN's for %d sequences of %d (%s)",
                    bucket->sequences, bucket->keys, error.message);
    overlay->warned |= !plan;
    return plan;
}

static const CudnnPlan *plan_for(Overlay *overlay, const Attention *op, CudnnPass pass) {
    Pattern pattern = {op->q_stride, op->kv_stride, cudnn_bucket(op),
                       pass,         op->type,      op->dropout.rate};
    if (hmgeti(overlay->plans, pattern) < 0) {
        CudnnPlan *plan = plan_new(overlay, &pattern);
        hmput(overlay->plans, pattern, plan);
    }
    return hmget(overlay->plans, pattern);
}

/* Returns NULL if our own kernels are to run. They and cuDNN draw different dropout masks, so
 * with dropout both passes must use the same one. */
static const CudnnPlan *choose(Overlay *overlay, const Attention *op, CudnnPass pass) {
    if (!suits(op))
        return NULL;
    if (op->dropout.rate > 0 &&
        !(plan_for(overlay, op, CUDNN_FORWARD) && plan_for(overlay, op, overlay->backward)))
        return NULL;
    return plan_for(overlay, op, pass);
}

static void run(Device *device, const CudnnPlan *plan, const AttentionBackward *op,
                CudnnPass pass) {
    const Attention *f = &op->forward;
    const CudnnWorkspace at = cudnn_workspace(cudnn_bucket(f), pass);
    char *workspace = device->workspace;
    const void *const slots[SLOT_COUNT] = {
        [SLOT_Q] = f->q,
        [SLOT_K] = f->k,
        [SLOT_V] = f->v,
        [SLOT_OUT] = f->out,
        [SLOT_DOUT] = op->dout,
        [SLOT_DQ] = op->dq,
        [SLOT_DK] = op->dk,
        [SLOT_DV] = op->dv,
        [SLOT_SEED] = workspace + at.seed,
        [SLOT_SEED_OFFSET] = workspace + at.seed_offset,
        [SLOT_Q_LENGTHS] = workspace + at.q_lengths,
        [SLOT_K_LENGTHS] = workspace + at.k_lengths,
        [SLOT_Q_STARTS] = workspace + at.q_starts,
        [SLOT_K_STARTS] = workspace + at.k_starts,
        [SLOT_OUT_STARTS] = workspace + at.out_starts,
        [SLOT_LOG_SUMS] = workspace + at.log_sums,
        [SLOT_DELTAS] = workspace + at.deltas,
        [SLOT_DQ_SUMS] = workspace + at.dq_sums,
        [SLOT_SCALE] = &f->scale,
        [SLOT_MINUS_INFINITY] = &(float){-INFINITY},
        [SLOT_KEEP] = &(float){1 - f->dropout.rate},
        [SLOT_GAIN] = &(float){dropout_gain(f->dropout)},
    };
    cudnn_stage(device, op, pass);
    cudnn_plan_run(plan, slots, workspace + at.library);
    if (pass == CUDNN_FORWARD)
        cudnn_unstage(device, f);
}

static void attention(Device *device, const Attention *op) {
    Overlay *overlay = overlay_of(device);
    const CudnnPlan *plan = choose(overlay, op, CUDNN_FORWARD);
    if (plan)
        run(device, plan, &(AttentionBackward){.forward = *op}, CUDNN_FORWARD);
    else
        overlay->native->attention(device, op);
}

static void attention_backward(Device *device, const AttentionBackward *op) {
    Overlay *overlay = overlay_of(device);
    const CudnnPlan *plan = choose(overlay, &op->forward, overlay->backward);
    if (!plan) {
        overlay->native->attention_backward(device, op);
        return;
    }
    ASSERT(is_aligned(op->dout, 0) && is_aligned(op->dq, 0) && is_aligned(op->dk, 0) &&
           is_aligned(op->dv, 0));
    run(device, plan, op, overlay->backward);
}

static void close_overlay(Device *device) {
    Overlay *overlay = overlay_of(device);
    device_finish(device);
    for (ptrdiff_t i = 0; i < hmlen(overlay->plans); i++)
        cudnn_plan_free(overlay->plans[i].value);
    hmfree(overlay->plans);
    cudnn_close(overlay->cudnn);
    device->backend = overlay->native;
    free(overlay);
    device_close(device);
}

bool cudnn_attach(Device *device, bool deterministic, Error *error) {
    if (device->backend->close == close_overlay)
        return true;
    const char *objection = cudnn_objection(&device->gpu, DTYPE_F16, 64);
    if (objection) /* even the usual heads do not run on this GPU */
        return input_error(error, "%s", objection);
    Cudnn *cudnn = cudnn_open(compute_stream(device), error);
    if (!cudnn)
        return false;
    Overlay *overlay = NEW(Overlay, 1);
    *overlay = (Overlay){.backend = *device->backend,
                         .native = device->backend,
                         .cudnn = cudnn,
                         .backward = cudnn_backward_pass(deterministic)};
    overlay->backend.attention = attention;
    overlay->backend.attention_backward = attention_backward;
    overlay->backend.attention_backward_rotary = NULL; /* it would go round cuDNN */
    overlay->backend.close = close_overlay;
    device->backend = &overlay->backend;
    return true;
}
