/* The CPU's memory, streams and events, and the table that queues its ops. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/tile.h"
#include "backend/cpu/vector.h"
#include "backend/host/update.h"
#include "base/containers.h"
#include "base/log.h"
#include "base/system/threads.h"
#include "base/system/worker.h"

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

typedef struct {
    void *host;
    int64_t bytes;
} Pinned;

typedef struct {
    Device device;
    Worker *streams[STREAM_COUNT];
    int64_t longest_delay; /* microseconds */
    atomic_uint_fast64_t delay_key;
    pthread_mutex_t pin_lock;
    Pinned *pinned;
    int64_t pin_room;
} Cpu;

typedef struct {
    Worker *stream; /* NULL before the first record */
    Ticket ticket;
} Mark;

struct Event {
    pthread_mutex_t lock;
    Mark mark;
    bool is_timer;
    _Atomic double time; /* 0 until its latest record has happened */
};

static Worker *stream_of(Device *device, Stream stream) {
    return ((Cpu *)device)->streams[stream];
}

Worker *cpu_stream(Device *device, Stream stream) {
    return stream_of(device, stream);
}

static void finish(Device *device) {
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        worker_wait(stream_of(device, stream), worker_latest(stream_of(device, stream)));
}

static void *allocate(Device *device, int64_t bytes) {
    void *block;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&block, huge ? HUGE_PAGE : ALIGNMENT, (size_t)max64(bytes, 1)) != 0)
        return NULL;
    /* A matmul that reads down a column touches a new small page in every row. Huge pages avoid
     * that, and if they are refused it is only slower. */
    if (huge)
        (void)madvise(block, (size_t)bytes, MADV_HUGEPAGE);
    if (SANITIZED)
        memset(block, 0xff, (size_t)bytes); /* NaN in every type */
    return block;
}

/* Like cudaFree, it lets queued work finish. */
static void release(Device *device, void *block) {
    finish(device);
    free(block);
}

/* Threads can copy from any memory, so pinning only keeps count. */
static bool pin(Device *device, void *host, int64_t bytes) {
    Cpu *cpu = (Cpu *)device;
    CHECK_ERRNO(pthread_mutex_lock(&cpu->pin_lock));
    bool fits = bytes <= cpu->pin_room;
    if (fits) {
        arrput(cpu->pinned, ((Pinned){host, bytes}));
        cpu->pin_room -= bytes;
    }
    CHECK_ERRNO(pthread_mutex_unlock(&cpu->pin_lock));
    return fits;
}

static void unpin(Device *device, void *host) {
    Cpu *cpu = (Cpu *)device;
    CHECK_ERRNO(pthread_mutex_lock(&cpu->pin_lock));
    int64_t i = arrlen(cpu->pinned) - 1;
    while (i >= 0 && cpu->pinned[i].host != host)
        i--;
    ASSERT(i >= 0);
    cpu->pin_room += cpu->pinned[i].bytes;
    arrdelswap(cpu->pinned, i);
    CHECK_ERRNO(pthread_mutex_unlock(&cpu->pin_lock));
}

static bool usage(Device *device, int64_t *used, int64_t *unused) {
    return false;
}

typedef struct {
    void *to;
    const void *from;
    int64_t bytes;
    int64_t delay; /* microseconds */
} Copy;

static void run_copy(void *job) {
    const Copy *copy = job;
    struct timespec left = {copy->delay / 1000000, copy->delay % 1000000 * 1000};
    while (copy->delay > 0 && nanosleep(&left, &left) != 0)
        ASSERT(errno == EINTR);
    memcpy(copy->to, copy->from, (size_t)copy->bytes);
}

static void copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes) {
    Cpu *cpu = (Cpu *)device;
    uint64_t key = atomic_fetch_add_explicit(&cpu->delay_key, 1, memory_order_relaxed);
    Copy job = {to, from, bytes, random_below(random_mix(key), cpu->longest_delay + 1)};
    if (bytes > 0)
        worker_post(stream_of(device, stream), run_copy, &job, sizeof job);
}

static void run_zero(void *job) {
    const Copy *zero = job;
    memset(zero->to, 0, (size_t)zero->bytes);
}

static void zero(Device *device, void *block, int64_t bytes) {
    Copy job = {.to = block, .bytes = bytes};
    if (bytes > 0)
        worker_post(stream_of(device, STREAM_COMPUTE), run_zero, &job, sizeof job);
}

static Event *event_new(Device *device) {
    Event *event = NEW(Event, 1);
    CHECK_ERRNO(pthread_mutex_init(&event->lock, NULL));
    return event;
}

static void event_free(Device *device, Event *event) {
    if (event)
        CHECK_ERRNO(pthread_mutex_destroy(&event->lock));
    free(event);
}

static Event *timer_new(Device *device) {
    Event *event = event_new(device);
    event->is_timer = true;
    return event;
}

static void run_timer(void *job) {
    (*(Event **)job)->time = clock_seconds();
}

static bool elapsed(Device *device, Event *from, Event *to, double *seconds) {
    const double end = to->time;
    *seconds = end - from->time;
    return end > 0;
}

static void record(Device *device, Event *event, Stream stream) {
    Worker *worker = stream_of(device, stream);
    if (event->is_timer) {
        event->time = 0;
        worker_post(worker, run_timer, &event, sizeof event);
    }
    CHECK_ERRNO(pthread_mutex_lock(&event->lock));
    event->mark = (Mark){worker, worker_latest(worker)};
    CHECK_ERRNO(pthread_mutex_unlock(&event->lock));
}

static Mark latest_mark(Event *event) {
    CHECK_ERRNO(pthread_mutex_lock(&event->lock));
    Mark mark = event->mark;
    CHECK_ERRNO(pthread_mutex_unlock(&event->lock));
    return mark;
}

static void run_wait(void *job) {
    const Mark *mark = job;
    if (mark->stream)
        worker_wait(mark->stream, mark->ticket);
}

static void stream_wait(Device *device, Stream stream, Event *event) {
    Mark mark = latest_mark(event);
    worker_post(stream_of(device, stream), run_wait, &mark, sizeof mark);
}

static void await(Device *device, Event *event) {
    Mark mark = latest_mark(event);
    run_wait(&mark);
}

static void close_cpu(Device *device) {
    Cpu *cpu = (Cpu *)device;
    finish(device); /* one stream may be waiting on another */
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        worker_stop(cpu->streams[stream]);
    CHECK_ERRNO(pthread_mutex_destroy(&cpu->pin_lock));
    arrfree(cpu->pinned);
    free(cpu);
}

/* The optimizer is the one that serves a GPU's offloaded state. */
#define cpu_square_sums host_square_sums
#define cpu_grad_check host_grad_check
#define cpu_update host_update
#define cpu_combine host_combine

#define OP(name, Args)                                                                     \
    static void run_##name(void *args) {                                                   \
        cpu_##name(args);                                                                  \
    }                                                                                      \
    static void queue_##name(Device *device, const Args *args) {                           \
        worker_post(stream_of(device, device->op_stream), run_##name, args, sizeof *args); \
    }
FOR_EACH_OP(OP)
#undef OP

#define OP(name, Args) .name = queue_##name,
static const Backend CPU_BACKEND = {.close = close_cpu,
                                    .allocate = allocate,
                                    .release = release,
                                    .pin = pin,
                                    .unpin = unpin,
                                    .usage = usage,
                                    .copy = copy,
                                    .zero = zero,
                                    .event_new = event_new,
                                    .event_free = event_free,
                                    .record = record,
                                    .wait = stream_wait,
                                    .await = await,
                                    .finish = finish,
                                    .timer_new = timer_new,
                                    .elapsed = elapsed,
                                    FOR_EACH_OP(OP)};
#undef OP

static int64_t setting(const char *name, int64_t otherwise) {
    const char *text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end;
    int64_t value = strtoll(text, &end, 10);
    if (*end || value < 0 || value == INT64_MAX)
        fatal_error("%s=%s: use a whole number, 0 or more", name, text);
    return value;
}

Device *cpu_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    CHECK_ERRNO(pthread_once(&once, tiles_start));

    Cpu *cpu = NEW(Cpu, 1);
    cpu->device = (Device){.backend = &CPU_BACKEND, .kind = DEVICE_CPU};
    (void)snprintf(cpu->device.name, sizeof cpu->device.name, "CPU, %d thread%s", threads_count(),
                   threads_count() == 1 ? "" : "s");
    cpu->longest_delay = setting("BALLAST_COPY_DELAY_US", 0);
    cpu->delay_key = random_mix((uint64_t)time(NULL));
    cpu->pin_room = setting("BALLAST_PIN_LIMIT", INT64_MAX);
    CHECK_ERRNO(pthread_mutex_init(&cpu->pin_lock, NULL));
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        cpu->streams[stream] = worker_start(
            stream == STREAM_COMPUTE || stream == STREAM_OPTIMIZER ? "compute" : "transfer");
    return &cpu->device;
}
