/* Records when each kernel, copy and memset of a CUDA program ran, for kernels.py.
 *
 * The CUDA driver loads this library when CUDA_INJECTION64_PATH names it. Each line of the file
 * KERNEL_TRACE gives a start and an end in nanoseconds, a stream and a name. */
#include <cupti.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 16 << 20 };

static FILE *trace;

static void require(int condition, const char *what) {
    if (condition)
        return;
    (void)fprintf(stderr, "kernel_trace: cannot %s\n", what);
    _Exit(1);
}

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = malloc(BUFFER_BYTES);
    require(*buffer != NULL, "allocate a buffer");
    *bytes = BUFFER_BYTES;
    *most_records = 0;
}

#define WRITE(Type, record, name)                                                                 \
    require(fprintf(trace, "%" PRIu64 " %" PRIu64 " %" PRIu32 " %s\n", ((Type *)(record))->start, \
                    ((Type *)(record))->end, ((Type *)(record))->streamId, name) > 0,             \
            "write the trace")

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
                                 size_t filled) {
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS) {
        if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
            WRITE(CUpti_ActivityMemcpy5, record, "copy");
        else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
            WRITE(CUpti_ActivityMemset4, record, "memset");
        else
            WRITE(CUpti_ActivityKernel9, record, ((CUpti_ActivityKernel9 *)record)->name);
    }
    free(buffer);
}

static void finish(void) {
    require(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) == CUPTI_SUCCESS &&
                fflush(trace) == 0,
            "finish the trace");
}

int InitializeInjection(void);

int InitializeInjection(void) {
    const char *path = getenv("KERNEL_TRACE");
    trace = path ? fopen(path, "w") : NULL;
    require(trace != NULL, "create the file that KERNEL_TRACE names");
    require(cuptiActivityRegisterCallbacks(give_buffer, take_buffer) == CUPTI_SUCCESS &&
                cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
                cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) == CUPTI_SUCCESS &&
                cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET) == CUPTI_SUCCESS &&
                atexit(finish) == 0,
            "start CUPTI");
    return 1;
}
