#include "backend/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/dry.h"
#include "base/containers.h"
#include "base/log.h"
#include "base/system/threads.h"

#define PAGE (4 * KIB)
#define TOUCHED_AT_ONCE (8 * MIB)

typedef struct Allocation {
    void *block;
    int64_t bytes;
    Place place;
} Allocation;

int64_t footprint_total(const Footprint *footprint, Place place) {
    int64_t total = 0;
    for (MemoryCategory category = 0; category < MEMORY_CATEGORY_COUNT; category++)
        total += footprint->bytes[place][category];
    return total;
}

void *memory_device(Memory *memory, MemoryCategory category, int64_t bytes) {
    if (bytes == 0)
        return NULL;
    bytes = round_up(bytes, ARENA_ALIGNMENT);
    void *block = memory->device->backend->allocate(memory->device, bytes);
    if (!block)
        fatal_error(
            "out of device memory: could not get %s after %s; something else is using the device, "
            "so give a lower device_memory_limit",
            format_bytes(bytes).text,
            format_bytes(footprint_total(&memory->taken, PLACE_DEVICE)).text);
    memory->taken.bytes[PLACE_DEVICE][category] += bytes;
    arrput(memory->allocations, ((Allocation){block, bytes, PLACE_DEVICE}));
    return block;
}

void *memory_device_zeros(Memory *memory, MemoryCategory category, int64_t bytes) {
    void *block = memory_device(memory, category, bytes);
    if (block) {
        device_zero(memory->device, block, bytes);
        device_finish(memory->device); /* any stream may use it next */
    }
    return block;
}

void memory_carve(Memory *memory, MemoryCategory category, void (*carve)(void *context, Arena *),
                  void *context) {
    Arena arena = arena_dry();
    carve(context, &arena);
    arena =
        (Arena){.base = memory_device_zeros(memory, category, arena.peak), .capacity = arena.peak};
    carve(context, &arena);
}

static void touch_pages(void *context, int64_t stretch, int thread) {
    const Allocation *allocation = context;
    int64_t end = min64((stretch + 1) * TOUCHED_AT_ONCE, allocation->bytes);
    for (int64_t at = stretch * TOUCHED_AT_ONCE; at < end; at += PAGE)
        ((volatile char *)allocation->block)[at] = 0;
}

void *memory_host(Memory *memory, MemoryCategory category, int64_t bytes) {
    if (bytes == 0)
        return NULL;
    Allocation allocation = {.bytes = round_up(bytes, PAGE), .place = PLACE_HOST};
    memory->taken.bytes[PLACE_HOST][category] += allocation.bytes;
    if (device_is_dry(memory->device))
        return arena_dry().base;

    allocation.block = mmap(NULL, (size_t)allocation.bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (allocation.block == MAP_FAILED)
        fatal_error("out of host memory: could not get %s", format_bytes(allocation.bytes).text);
    /* Huge pages are only advice. Touching each page maps it now, and not in the first step. */
    (void)madvise(allocation.block, (size_t)allocation.bytes, MADV_HUGEPAGE);
    threads_run(ceil_div(allocation.bytes, TOUCHED_AT_ONCE), touch_pages, &allocation);
    arrput(memory->allocations, allocation);
    return allocation.block;
}

void *memory_pinned(Memory *memory, MemoryCategory category, int64_t bytes) {
    void *block = memory_host(memory, category, bytes);
    if (block && memory->pins && !device_is_dry(memory->device))
        arrput(memory->to_pin, ((HostRange){block, round_up(bytes, PAGE)}));
    return block;
}

void memory_pin_all(Memory *memory) {
    device_finish(memory->device);
    const int64_t unpinned =
        pin_buffers(memory->device, memory->to_pin, arrlen(memory->to_pin), &memory->pinned);
    if (unpinned > 0)
        log_warning("could not pin %s of host memory; going on unpinned for that part, so its "
                    "copies will be slower",
                    format_bytes(unpinned).text);
    arrfree(memory->to_pin);
}

Event *memory_event(Memory *memory) {
    arrput(memory->events, memory->device->backend->event_new(memory->device));
    return arrlast(memory->events);
}

void memory_close(Memory *memory) {
    Device *device = memory->device;
    device_finish(device);
    for (int i = 0; i < arrlen(memory->events); i++)
        device->backend->event_free(device, memory->events[i]);
    for (int i = 0; i < arrlen(memory->pinned); i++)
        device->backend->unpin(device, memory->pinned[i].start);
    for (int i = 0; i < arrlen(memory->allocations); i++) {
        const Allocation *allocation = &memory->allocations[i];
        if (allocation->place == PLACE_DEVICE)
            device->backend->release(device, allocation->block);
        else if (munmap(allocation->block, (size_t)allocation->bytes) != 0)
            fatal_error("munmap: %s", strerror(errno));
    }
    arrfree(memory->to_pin);
    arrfree(memory->pinned);
    arrfree(memory->events);
    arrfree(memory->allocations);
}
