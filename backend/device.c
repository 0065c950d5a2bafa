#include "backend/backend.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/open.h"

Device *device_open(DeviceKind kind, Error *error) {
    return kind == DEVICE_CUDA ? cuda_open(error) : cpu_open();
}
