/* Hopper's tensor memory accelerator (TMA), which copies a box of a matrix to shared memory, and
 * the barriers on which its copies and the warps of a cluster of blocks meet. */
#pragma once

#include <cuda.h>

#include "backend/cuda/attention/ptx.cuh"
#include "backend/cuda/library.h"

/* A box is as wide as the 128-byte swizzle in which wgmma reads it. */
enum { BOX_WIDTH = 64 };

/* Describes a tensor of 16-bit elements in up to three dimensions, the innermost first. `strides`
 * are in bytes, for all but that one. What a box covers outside the tensor arrives as zeros. */
static inline CUtensorMap encode_tensor_map(uintptr_t address, int rank, const cuuint64_t *sizes,
                                            const cuuint64_t *strides, const cuuint32_t *box,
                                            CUtensorMapL2promotion promotion) {
    static decltype(cuTensorMapEncodeTiled) *encode;
    if (!encode) {
        Error error;
        void *driver = library_open("cuda", 1, &error);
        if (!driver || !library_find(driver, "cuTensorMapEncodeTiled", &encode, &error))
            fatal_error("%s", error.message);
    }
    const cuuint32_t steps[] = {1, 1, 1};
    CUtensorMap map;
    const CUresult status =
        encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, (void *)address, sizes, strides, box,
               steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, promotion,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS)
        fatal_error("CUDA: cuTensorMapEncodeTiled failed with error %d", (int)status);
    return map;
}

/* Describes a matrix whose rows start at multiples of 16 bytes. */
static inline CUtensorMap tensor_map(const void *matrix, int64_t rows, int64_t width,
                                     int64_t stride, uint32_t box_rows) {
    const cuuint64_t sizes[] = {(cuuint64_t)width, (cuuint64_t)rows}, row_bytes = 2 * stride;
    const cuuint32_t box[] = {BOX_WIDTH, box_rows};
    return encode_tensor_map((uintptr_t)matrix, COUNT_OF(sizes), sizes, &row_bytes, box,
                             CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
}

/* An mbarrier in shared memory. A phase ends when it has had all its arrivals and all the bytes
 * that it was told to expect. */
struct Barrier {
    uint64_t state;

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals));
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    __device__ void arrive_expecting(int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    /* Arrives at this barrier's twin in a block of the cluster. */
    __device__ void arrive_in(int block) {
        asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
                     "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(this)),
                     "r"(block)
                     : "memory");
    }

    /* Waits for the end of a phase, counted from 0. Phase -1 has always ended. */
    __device__ void await(int phase) {
        asm volatile("{ .reg .pred ended; again:"
                     "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     "@!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(phase & 1)
                     : "memory");
    }
};

/* A queue in shared memory. Its writers and readers each count the values that have passed. */
template <typename Value, int SLOTS> struct SharedRing {
    Value slots[SLOTS];
    Barrier full[SLOTS], empty[SLOTS];

    __device__ void init(int writers, int readers) {
        for (int i = 0; i < SLOTS; i++) {
            full[i].init(writers);
            empty[i].init(readers);
        }
    }

    __device__ Value &await_room(unsigned count) {
        empty[count % SLOTS].await(count / SLOTS - 1);
        return slots[count % SLOTS];
    }

    /* The barrier at which a writer arrives. */
    __device__ Barrier &filled(unsigned count) {
        return full[count % SLOTS];
    }

    __device__ Value &await_value(unsigned count) {
        full[count % SLOTS].await(count / SLOTS);
        return slots[count % SLOTS];
    }

    /* By every thread that waited for the value. */
    __device__ void release(unsigned count) {
        empty[count % SLOTS].arrive();
    }
};

/* The thread's warp. The shuffle tells the compiler that all its lanes have one value. */
DEVICE_FN int uniform_warp_id() {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

/* True in one lane. The compiler knows that, and issues TMA with no loop over the lanes. */
DEVICE_FN bool elect_one() {
    int elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

/* Every thread of the cluster calls this between the barriers' init and their first use. */
DEVICE_FN void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive;"
                 "barrier.cluster.wait;" ::
                     : "memory");
}

#define TMA_LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"

/* Starts to copy the box whose corner is at (row, column). */
DEVICE_FN void tma_load(void *to, const CUtensorMap &map, int row, int column, Barrier &done) {
    asm volatile(TMA_LOAD " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)), "l"(&map),
                 "r"(column), "r"(row), "r"(shared_address(&done))
                 : "memory");
}

/* The same, to that place and that barrier in each of the cluster's `BLOCKS` blocks. */
template <int BLOCKS>
DEVICE_FN void tma_multicast(void *to, const CUtensorMap &map, int row, int column, Barrier &done) {
    asm volatile(TMA_LOAD
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&done)),
                 "h"((uint16_t)((1 << BLOCKS) - 1))
                 : "memory");
}

#undef TMA_LOAD

/* tma_load for a tensor of three dimensions, with the innermost coordinate first. */
DEVICE_FN void tma_load_3d(void *to, const CUtensorMap &map, int x, int y, int z, Barrier &done) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&done))
                 : "memory");
}

/* Both the address and the count are multiples of 16. */
DEVICE_FN void prefetch_to_l2(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/* Starts to bring a box as far as L2. */
DEVICE_FN void tma_prefetch(const CUtensorMap &map, int row, int column) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
                 "r"(column), "r"(row));
}

DEVICE_FN void prefetch_tensor_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
