/* Where a step's time goes. Work is bracketed in laps:
 *
 *     const Lap lap = lap_begin(device, PHASE_FORWARD, unit->name);
 *     unit->forward(unit, pass);
 *     lap_end(device, lap);
 *
 * A lap is always a named range for a profiler. While the device has a stopwatch it is also timed,
 * by two events in its stream that are read only once they have happened, so nothing waits for
 * them. Any thread may take a lap. */
#pragma once

#include "backend/backend.h"

typedef enum {
    /* On the compute stream, so one after another. */
    PHASE_FORWARD,
    PHASE_RECOMPUTE,
    PHASE_BACKWARD,
    PHASE_DEVICE_OPTIMIZER,
    /* Beside those, and beside each other. */
    PHASE_UPLOAD,
    PHASE_DOWNLOAD,
    PHASE_HOST_OPTIMIZER, /* on the thread that takes the lap */
    PHASE_COUNT,
} Phase;

const char *phase_name(Phase phase); /* "host_optimizer" */

typedef struct {
    Phase phase;
    Event *from, *to;
    double began; /* of a lap on the host */
} Lap;

Lap lap_begin(Device *device, Phase phase, const char *name);
void lap_end(Device *device, Lap lap);

/* device_copy on the upload or the download stream, as a lap. */
void lap_copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes);

/* Call these two only while no thread is taking laps. The second frees what the first made. */
void stopwatch_start(Device *device);
void stopwatch_stop(Device *device);

typedef struct {
    double seconds[PHASE_COUNT];
} PhaseTimes;

/* The laps that have ended since the last reading. */
PhaseTimes stopwatch_read(Device *device);
