#include "backend/backend.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/open.h"

Device *device_open(DeviceKind kind, Error *error) {
    return kind == DEVICE_CUDA ? cuda_open(error) : cpu_open();
}

bool device_supports(const Device *device, DType type) {
    return device->kind == DEVICE_CPU ||
           gpu_supports(&device->gpu, gpu_math_of(&device->gpu, type, false));
}

bool device_check_type(const Device *device, DType type, Error *error) {
    return device->kind == DEVICE_CPU || gpu_check_type(&device->gpu, type, error);
}

double device_peak_flops(const Device *device, DType type) {
    return gpu_peak_flops(&device->gpu, gpu_math_of(&device->gpu, type, device->tf32));
}

void device_copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes) {
    while (bytes > 0) {
        int64_t part = bytes;
        if (device->pinned_in_pieces) /* either end may be the host */
            part = min64(bytes, min64(bytes_left_in_piece(to), bytes_left_in_piece(from)));
        device->backend->copy(device, stream, to, from, part);
        to = bytes_after(to, part);
        from = bytes_after(from, part);
        bytes -= part;
    }
}
