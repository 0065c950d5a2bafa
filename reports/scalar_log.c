#include "reports/scalar_log.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"

typedef struct {
    char *path;
    FILE *stream;
} Output;

struct ScalarLog {
    ScalarFormat format;
    char *folder;
    bool append;
    Output *outputs; /* an stb_ds array */
};

static bool write_failed(const char *path, Error *error) {
    return fail(error, "%s: cannot write: %s", path, strerror(errno));
}

static bool flush(const Output *output, Error *error) {
    return (fflush(output->stream) == 0 && !ferror(output->stream)) ||
           write_failed(output->path, error);
}

/* Finds or opens the file, and takes `path`. NULL on error. */
static const Output *output_at(ScalarLog *log, char *path, Error *error) {
    for (int i = 0; i < arrlen(log->outputs); i++)
        if (strcmp(log->outputs[i].path, path) == 0) {
            free(path);
            return &log->outputs[i];
        }
    const Output output = {path, fopen(path, log->append ? "ae" : "we")};
    if (!output.stream) {
        write_failed(path, error);
        free(path);
        return NULL;
    }
    arrput(log->outputs, output);
    return &arrlast(log->outputs);
}

/* ---- TensorBoard: protocol buffers, each framed by its length and two checksums ---- */

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SIMPLE = 2 };

typedef struct {
    unsigned char bytes[256];
    size_t count;
} Message;

/* Numbers go as they lie in memory, as the format too is little-endian. */
static void put_raw(Message *message, const void *bytes, size_t count) {
    ASSERT(message->count + count <= sizeof message->bytes);
    memcpy(message->bytes + message->count, bytes, count);
    message->count += count;
}

static void put_varint(Message *message, uint64_t value) {
    do {
        const unsigned char byte = (value & 0x7f) | (value > 0x7f ? 0x80 : 0);
        put_raw(message, &byte, 1);
    } while (value >>= 7);
}

static void put_field(Message *message, unsigned field, unsigned wire, const void *bytes,
                      size_t count) {
    put_varint(message, field << 3 | wire);
    if (wire == WIRE_BYTES)
        put_varint(message, count);
    put_raw(message, bytes, count);
}

uint32_t event_checksum(const void *bytes, size_t count) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= ((const unsigned char *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

static void write_checked(FILE *stream, const void *bytes, size_t count) {
    const uint32_t checksum = event_checksum(bytes, count);
    (void)fwrite(bytes, 1, count, stream);
    (void)fwrite(&checksum, sizeof checksum, 1, stream);
}

static bool write_event(const Output *output, int64_t step, unsigned field, const void *bytes,
                        size_t count, Error *error) {
    struct timespec now;
    ASSERT(timespec_get(&now, TIME_UTC));
    const double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    Message event = {0};
    put_field(&event, EVENT_WALL_TIME, WIRE_64_BITS, &seconds, sizeof seconds);
    put_varint(&event, EVENT_STEP << 3 | WIRE_VARINT);
    put_varint(&event, (uint64_t)step);
    put_field(&event, field, WIRE_BYTES, bytes, count);

    const uint64_t length = event.count;
    write_checked(output->stream, &length, sizeof length);
    write_checked(output->stream, event.bytes, event.count);
    return flush(output, error);
}

static bool start_events(ScalarLog *log, Error *error) {
    static const char version[] = "brain.Event:2";
    static int files; /* two logs of a run may share a folder */
    const Output *output = output_at(log,
                                     xformat("%s/events.out.tfevents.%lld.ballast.%d.%d",
                                             log->folder, (long long)time(NULL), getpid(), files++),
                                     error);
    return output && write_event(output, 0, EVENT_FILE_VERSION, version, strlen(version), error);
}

static bool put_event(ScalarLog *log, const char *tag, int64_t step, float number, Error *error) {
    Message value = {0}, summary = {0};
    put_field(&value, VALUE_TAG, WIRE_BYTES, tag, strlen(tag));
    put_field(&value, VALUE_SIMPLE, WIRE_32_BITS, &number, sizeof number);
    put_field(&summary, SUMMARY_VALUE, WIRE_BYTES, value.bytes, value.count);
    return write_event(log->outputs, step, EVENT_SUMMARY, summary.bytes, summary.count, error);
}

/* ---- CSV ---- */

static bool put_line(ScalarLog *log, const char *tag, int64_t step, double value, Error *error) {
    char *path = xformat("%s/%s.csv", log->folder, tag);
    for (char *slash = path + strlen(log->folder) + 1; (slash = strchr(slash, '/'));)
        *slash = '_';
    const Output *output = output_at(log, path, error);
    if (!output)
        return false;
    const char *last = strrchr(tag, '/');
    if (ftell(output->stream) == 0)
        (void)fprintf(output->stream, "step,%s\n", last ? last + 1 : tag);
    (void)fprintf(output->stream, "%" PRId64 ",%.9g\n", step, value);
    return flush(output, error);
}

ScalarLog *scalar_log_open(ScalarFormat format, const char *folder, bool append, Error *error) {
    ScalarLog *log = NEW(ScalarLog, 1);
    *log = (ScalarLog){format, xstrdup(folder), append, NULL};
    if (folder_create(folder, error) && (format == SCALARS_CSV || start_events(log, error)))
        return log;
    (void)!scalar_log_close(log, &(Error){0});
    return NULL;
}

bool scalar_log_put(ScalarLog *log, const char *tag, int64_t step, double value, Error *error) {
    return log->format == SCALARS_CSV ? put_line(log, tag, step, value, error)
                                      : put_event(log, tag, step, (float)value, error);
}

bool scalar_log_close(ScalarLog *log, Error *error) {
    if (!log)
        return true;
    bool ok = true;
    for (int i = 0; i < arrlen(log->outputs); i++) {
        if (fclose(log->outputs[i].stream) != 0)
            ok = write_failed(log->outputs[i].path, error);
        free(log->outputs[i].path);
    }
    arrfree(log->outputs);
    free(log->folder);
    free(log);
    return ok;
}
