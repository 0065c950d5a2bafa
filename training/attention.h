/* The `attention` key: whether a run uses cuDNN, and the memory that it then takes. */
#pragma once

#include "config/config.h"
#include "training/plan.h"

/* Whether cuDNN is to be used; if so it is attached to `device`. In a plan for a GPU that is not
 * here `device` is NULL, and so is `gpu` if none was named. A request that cannot be met gets a
 * note. */
bool attention_use_cudnn(const Config *config, const Model *model, DeviceKind kind,
                         const GpuInfo *gpu, Device *device);

/* The least that Device.workspace must hold for it. */
int64_t attention_workspace_bytes(const Plan *plan);
