#include "training/attention.h"

#include "backend/cudnn.h"
#include "base/log.h"

enum { LONG_SEQUENCE = 2048 };

/* The one case where cuDNN won clearly, given long sequences: see docs/performance.md. */
static bool cudnn_may_be_faster(const Config *config, const Plan *plan) {
    const Architecture *architecture = &plan->model->architecture;
    return !config->deterministic && architecture->traits.positions != POSITIONS_RELATIVE_BIAS &&
           architecture->dropout.attention == 0 && plan->longest.source >= LONG_SEQUENCE;
}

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

static bool use_as_asked(const Config *config, const Model *model, const char *objection,
                         Device *device) {
    Error error;
    if (!objection && device && !cudnn_attach(device, config->deterministic, &error))
        objection = error.message;
    if (objection)
        log_note("attention cudnn has no effect: %s", objection);
    else if (model->architecture.traits.positions == POSITIONS_RELATIVE_BIAS)
        log_note("attention cudnn applies to cross-attention alone: the rest has a relative bias");
    return !objection;
}

static bool use_for_long_data(const Config *config, const Dataset *train, Device *device) {
    if (!train) {
        log_note("attention auto may take cuDNN if the training sequences average %s tokens or "
                 "more; set attention to cudnn to plan for that",
                 format_count(LONG_SEQUENCE).text);
        return false;
    }
    const DatasetInfo *info = dataset_info(train);
    Error error;
    if (info->tokens < LONG_SEQUENCE * info->count ||
        (device && !cudnn_attach(device, config->deterministic, &error)))
        return false;
    log_note("attention auto chose cuDNN, for sequences this long");
    return true;
}

bool attention_use_cudnn(const Config *config, const Plan *plan, const Dataset *train,
                         DeviceKind kind, const GpuInfo *gpu, Device *device) {
    const char *objection = objection_to_cudnn(plan->model, kind, gpu);
    if (config->attention == ATTENTION_CUDNN)
        return use_as_asked(config, plan->model, objection, device);
    return config->attention == ATTENTION_AUTO && !objection && plan_trains(plan) &&
           cudnn_may_be_faster(config, plan) && use_for_long_data(config, train, device);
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
