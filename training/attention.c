#include "training/attention.h"

#include "backend/cudnn.h"
#include "base/log.h"

/* Why cuDNN cannot run this model there, or NULL if it can. */
static const char *objection_to_cudnn(const Model *model, DeviceKind kind, const GpuInfo *gpu) {
    if (kind != DEVICE_CUDA)
        return "it needs a GPU";
    if (model->architecture.traits.positions == POSITIONS_DISENTANGLED)
        return "it has no disentangled attention";
    if (model->architecture.traits.positions == POSITIONS_RELATIVE_BIAS &&
        !is_encoder_decoder(&model->architecture))
        return "every layer has a relative bias";
    return cudnn_objection(gpu, model->type, model->architecture.head_size);
}

bool attention_use_cudnn(const Config *config, const Model *model, DeviceKind kind,
                         const GpuInfo *gpu, Device *device) {
    /* `auto` takes our kernels, which were faster wherever both were timed: see
     * docs/kernels.md. */
    if (config->attention != ATTENTION_CUDNN)
        return false;
    const char *objection = objection_to_cudnn(model, kind, gpu);
    Error error;
    if (!objection && device && !cudnn_attach(device, config->deterministic, &error))
        objection = error.message;
    if (objection)
        log_note("attention cudnn has no effect: %s", objection);
    else if (model->architecture.traits.positions == POSITIONS_RELATIVE_BIAS)
        log_note("attention cudnn applies to cross-attention alone: the rest has a relative bias");
    return !objection;
}

static int64_t pass_bytes(const Model *model, int32_t sequences, Lengths longest, CudnnPass pass) {
    const Architecture *architecture = &model->architecture;
    const Attention op = {.sequences = sequences,
                          .heads = architecture->heads,
                          .head_size = architecture->head_size,
                          .longest_q =
                              is_encoder_decoder(architecture) ? longest.target : longest.source,
                          .longest_k = longest.source};
    return cudnn_workspace(cudnn_bucket(&op), pass).bytes;
}

int64_t attention_workspace_bytes(const Plan *plan) {
    if (!plan->cudnn)
        return 0;
    Lengths evaluated = plan->eval_longest; /* in generation a source's queries are its beams */
    evaluated.target = (int32_t)max64(evaluated.target, plan->search.beams);
    return max64(pass_bytes(plan->model, plan->micro_batch, plan->longest,
                            cudnn_backward_pass(plan->deterministic)),
                 pass_bytes(plan->model, plan->eval_batch, evaluated, CUDNN_FORWARD));
}
