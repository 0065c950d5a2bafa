#include "tests/support/bench/operands.h"

#include "base/alloc.h"
#include "base/log.h"

#define RING_BYTES (768 * MIB)
#define NOISE_BYTES (4 * MIB)

static void *allocate(Device *device, int64_t bytes) {
    void *block = device->backend->allocate(device, bytes);
    if (!block)
        fatal_error("the card has no room for %s", format_bytes(bytes).text);
    return block;
}

/* Frees `host`. */
static void *upload(Device *device, void *host, int64_t bytes) {
    void *block = allocate(device, bytes);
    device_copy(device, STREAM_COMPUTE, block, host, bytes);
    device_finish(device);
    free(host);
    return block;
}

static OperandRing random_ring(Device *device, DType type) {
    const int64_t count = NOISE_BYTES / dtype_size(type);
    void *host = xmalloc(NOISE_BYTES);
    for (int64_t i = 0; i < count; i++) {
        const float value = (float)(2 * random_unit(random_at(type, i)) - 1);
        dtype_from_floats(type, &value, dtype_at(type, host, i), 1);
    }
    void *noise = upload(device, host, NOISE_BYTES);
    const OperandRing ring = {.base = allocate(device, RING_BYTES)};
    for (int64_t at = 0; at < RING_BYTES; at += NOISE_BYTES)
        device_copy(device, STREAM_COMPUTE, ring.base + at, noise, NOISE_BYTES);
    device_finish(device);
    device->backend->release(device, noise);
    return ring;
}

void *ring_take(OperandRing *ring, int64_t bytes) {
    ASSERT(bytes <= RING_BYTES);
    const int64_t at = ring->next + bytes <= RING_BYTES ? ring->next : 0;
    ring->next = round_up(at + bytes, 256);
    return ring->base + at;
}

void *bench_input(Bench *b, DType type, int64_t count) {
    b->bytes += count * dtype_size(type);
    return ring_take(&b->inputs[type], count * dtype_size(type));
}

void *bench_output(Bench *b, DType type, int64_t count) {
    b->bytes += count * dtype_size(type);
    return ring_take(&b->outputs, count * dtype_size(type));
}

static Lookup random_lookup(Device *device, int64_t rows, int32_t limit) {
    int32_t *ids = NEW(int32_t, rows), *order = NEW(int32_t, rows),
            *starts = NEW(int32_t, limit + 1);
    for (int64_t row = 0; row < rows; row++) {
        ids[row] = (int32_t)random_below(random_at(limit, row), limit);
        starts[ids[row] + 1]++;
    }
    for (int32_t id = 0; id < limit; id++)
        starts[id + 1] += starts[id];
    for (int32_t row = 0; row < rows; row++)
        order[starts[ids[row]]++] = row;
    free(starts);
    return (Lookup){upload(device, ids, 4 * rows), upload(device, order, 4 * rows)};
}

BenchBatch bench_batch(Device *device, int32_t sequences, int32_t length, int32_t spread) {
    const int64_t rows = (int64_t)sequences * length;
    int32_t *offsets = NEW(int32_t, sequences + 1);
    for (int32_t s = 0; s < sequences; s++)
        offsets[s + 1] = offsets[s] + length + spread * (2 * s + 1 - sequences) / (sequences - 1);
    uint64_t *keys = NEW(uint64_t, rows);
    for (int64_t row = 0; row < rows; row++)
        keys[row] = random_mix(row);
    return (BenchBatch){.sequences = sequences,
                        .longest = length + spread,
                        .rows = rows,
                        .offsets = upload(device, offsets, 4 * (sequences + 1L)),
                        .zeros = upload(device, NEW(int32_t, 2 * sequences), 8L * sequences),
                        .keys = upload(device, keys, 8 * rows),
                        .words = random_lookup(device, rows, WORDS),
                        .types = random_lookup(device, rows, 2)};
}

Bench bench_new(Device *device, const char *filter) {
    device->workspace = allocate(device, device_workspace_bytes(DEVICE_CUDA));
    Bench b = {.device = device, .filter = filter, .type = DTYPE_F16};
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++)
        b.inputs[type] = random_ring(device, type);
    b.outputs = random_ring(device, DTYPE_F32);
    b.total = upload(device, NEW(double, 1), sizeof(double));
    return b;
}
