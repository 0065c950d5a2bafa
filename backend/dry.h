/* A device that does nothing, on which the planner runs the trainer's own code to count bytes. */
#pragma once

#include "backend/backend.h"

/* Stands for a device of `kind`. It holds nothing, so it needs no closing. */
Device device_dry(DeviceKind kind);

bool device_is_dry(const Device *device);
