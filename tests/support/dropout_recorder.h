/* Records the dropout masks that a device's forward ops use, so that PyTorch can be given the same
 * ones. Only one device can be recorded at a time. */
#pragma once

#include "base/json_writer.h"
#include "model/packing.h"

/* Starts an array under `key`. Each dropout site adds an object to it when it is first used: its
 * `rate`, its attention `heads` (0 outside attention), and in `keeps` a string of 0 and 1 for each
 * row and head. The device must then run `examples` as one batch. PyTorch computes every row, so a
 * site that we apply only to the picked rows is recorded for all the source's. */
void dropout_recorder_start(Device *device, const Model *model, const Example *examples,
                            const BatchShape *shape, JsonWriter *out, const char *key);
void dropout_recorder_stop(Device *device);
