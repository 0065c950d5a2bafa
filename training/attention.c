#include "training/attention.h"

#include "backend/cudnn.h"
#include "base/log.h"

bool attention_use_cudnn(const Config *config, const Model *model, DeviceKind kind,
                         Device *device) {
    if (config->attention != ATTENTION_CUDNN)
        return false;
    Error error;
    const char *objection = kind == DEVICE_CUDA
                                ? cudnn_objection(model->type, model->architecture.head_size)
                                : "it needs a GPU";
    if (!objection && device && !cudnn_attach(device, config->deterministic, &error))
        objection = error.message;
    if (objection)
        log_note("attention cudnn has no effect: %s", objection);
    else if (is_encoder_decoder(&model->architecture))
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

int64_t attention_workspace_bytes(const Setup *setup) {
    if (!setup->cudnn)
        return 0;
    Lengths evaluated = setup->eval_longest; /* in generation a source's queries are its beams */
    evaluated.target = (int32_t)max64(evaluated.target, setup->search.beams);
    return max64(pass_bytes(setup->model, setup->micro_batch, setup->longest,
                            cudnn_backward_pass(setup->deterministic)),
                 pass_bytes(setup->model, setup->eval_batch, evaluated, CUDNN_FORWARD));
}
