/* The kernel that cached attention tries before its general one. */
#pragma once

#include "backend/cuda/tiles.cuh"

/* Cross attention on tensor cores. Returns false, with nothing queued, if the op does not suit. */
bool cached_attention_by_mma(Device *device, const CachedAttention &op);
