/* Estimates how long ops would take on a device, from their sizes alone. The planner runs the real
 * model on a dry device that has a meter, so every model is priced without code of its own. */
#pragma once

#include "backend/backend.h"

/* What a device sustains. */
typedef struct {
    double matmul_flops[DTYPE_E5M2 + 1]; /* in a second, by the type of the operands */
    double scalar_flops;                 /* of fp32 outside matmuls */
    double memory_bytes;                 /* read and written in a second */
    double op_seconds;                   /* what starting and draining any op costs the device */
    bool has_wgmma;                      /* so attention takes Hopper's kernels where it can */
    int sm_count;
} DeviceRates;

DeviceRates device_rates_of_gpu(const GpuInfo *gpu, bool tf32);
DeviceRates device_rates_of_cpu(int threads);

/* Sums over the ops that it has been shown. */
struct CostMeter {
    const DeviceRates *rates; /* borrowed */
    double seconds;
    int64_t ops;
};

/* The time of one op that only moves `bytes` through the device's memory. */
double cost_of_bytes(const DeviceRates *rates, double bytes);

#define OP(name, Args) void cost_meter_add_##name(CostMeter *meter, const Args *op);
FOR_EACH_OP(OP)
#undef OP
