#include "commands/predict/pipe.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/log.h"

/* The format is judged by what arrives within this time of the first line, up to this size. */
enum { SAMPLE_MILLISECONDS = 50, SAMPLE_BYTES = MIB };

enum { READ_BYTES = 64 * KIB, WAIT_FOREVER = -1 };

struct Pipe {
    int descriptor;
    const char *name;
    bool ended;
    char *buffer; /* what was read, of which the first `used` bytes have been passed on */
    size_t used;

    TemporaryFile copy;
    int64_t copied; /* bytes */
    bool copy_is_utf8, copy_has_tab, copy_has_quote;

    bool (*wait)(void *context, Error *error);
    void *context;
};

Pipe *pipe_open(int descriptor, const char *name, Error *error) {
    Pipe *pipe = NEW(Pipe, 1);
    *pipe = (Pipe){.descriptor = descriptor, .name = name, .copy_is_utf8 = true};
    arrsetcap(pipe->buffer, READ_BYTES);
    if (temporary_file_open(&pipe->copy, error))
        return pipe;
    pipe_close(pipe);
    return NULL;
}

void pipe_close(Pipe *pipe) {
    if (!pipe)
        return;
    temporary_file_close(&pipe->copy);
    arrfree(pipe->buffer);
    free(pipe);
}

void pipe_before_waiting(Pipe *pipe, bool (*wait)(void *context, Error *error), void *context) {
    pipe->wait = wait;
    pipe->context = context;
}

static Slice unread(const Pipe *pipe) {
    return slice_between(buffer_slice(pipe->buffer), pipe->used, arrlenu(pipe->buffer));
}

static bool is_ready(const Pipe *pipe, int milliseconds) {
    return poll(&(struct pollfd){.fd = pipe->descriptor, .events = POLLIN}, 1, milliseconds) > 0;
}

/* Waits until some bytes have been added to the buffer, or the pipe has ended. */
static bool read_more(Pipe *pipe, Error *error) {
    const size_t kept = unread(pipe).length;
    if (pipe->used > 0)
        memmove(pipe->buffer, pipe->buffer + pipe->used, kept);
    pipe->used = 0;
    arrsetlen(pipe->buffer, kept + READ_BYTES);
    ssize_t count;
    /* The writer may have made the pipe non-blocking. */
    while ((count = read(pipe->descriptor, pipe->buffer + kept, READ_BYTES)) < 0 &&
           (errno == EINTR || errno == EAGAIN))
        (void)is_ready(pipe, WAIT_FOREVER);
    arrsetlen(pipe->buffer, kept + (size_t)max64(count, 0));
    pipe->ended = count == 0;
    return count >= 0 || system_error(error, "%s: cannot read: %s", pipe->name, strerror(errno));
}

/* ---- The copy ---- */

/* The unread text up to its last line end. */
static Slice whole_lines(const Pipe *pipe) {
    const Slice text = unread(pipe);
    const char *last = memrchr(text.bytes, '\n', text.length);
    return pipe->ended ? text : (Slice){text.bytes, last ? (size_t)(last + 1 - text.bytes) : 0};
}

static bool copy_text(Pipe *pipe, Slice text, Error *error) {
    pipe->used += text.length;
    pipe->copied += (int64_t)text.length;
    return temporary_file_append(&pipe->copy, text.bytes, text.length, error);
}

static bool sample_is_full(const Pipe *pipe) {
    return pipe->ended || pipe->copied + (int64_t)unread(pipe).length >= SAMPLE_BYTES;
}

static bool wait_for_filled_line(Pipe *pipe, Error *error) {
    bool ok = true;
    while (ok && !sample_is_full(pipe) && slice_trim_left(whole_lines(pipe)).length == 0)
        ok = read_more(pipe, error);
    return ok;
}

/* Copies at least one more line that is not blank, and those that follow it closely. */
static bool extend_sample(Pipe *pipe, Error *error) {
    bool ok = wait_for_filled_line(pipe, error);
    const double deadline = clock_seconds() + SAMPLE_MILLISECONDS / 1e3;
    while (ok && !sample_is_full(pipe) && !isatty(pipe->descriptor) &&
           is_ready(pipe, (int)max64((int64_t)(1e3 * (deadline - clock_seconds())), 0)))
        ok = read_more(pipe, error);
    const Slice text = whole_lines(pipe);
    pipe->copy_is_utf8 &= utf8_valid_length(text.bytes, text.length) == text.length &&
                          !memchr(text.bytes, '\0', text.length);
    pipe->copy_has_tab |= memchr(text.bytes, '\t', text.length) != NULL;
    pipe->copy_has_quote |= memchr(text.bytes, '"', text.length) != NULL;
    return ok && copy_text(pipe, text, error);
}

const char *pipe_copy_path(const Pipe *pipe) {
    return pipe->copy.path;
}

bool pipe_copy_rest(Pipe *pipe, Error *error) {
    bool ok = copy_text(pipe, unread(pipe), error);
    while (ok && !pipe->ended)
        ok = read_more(pipe, error) && copy_text(pipe, unread(pipe), error);
    return ok;
}

ReadResult pipe_start(Pipe *pipe, Error *error) {
    if (!wait_for_filled_line(pipe, error))
        return READ_ERROR;
    return pipe->ended && slice_trim_left(unread(pipe)).length == 0 ? READ_END : READ_ONE;
}

/* ---- The lines after the copy ---- */

/* Reads until the buffer holds a whole line, and gives its length without the newline. */
static bool find_line(Pipe *pipe, int64_t number, size_t *length, Error *error) {
    for (*length = 0;;) {
        const Slice text = unread(pipe);
        const char *newline = memchr(text.bytes + *length, '\n', text.length - *length);
        *length = newline ? (size_t)(newline - text.bytes) : text.length;
        if (*length > TEXT_MOST_LINE)
            return input_error(error, "%s:%" PRId64 ": the line is over %s", pipe->name, number,
                               format_bytes(TEXT_MOST_LINE).text);
        if (newline || pipe->ended)
            return true;
        if ((pipe->wait && !is_ready(pipe, 0) && !pipe->wait(pipe->context, error)) ||
            !read_more(pipe, error))
            return false;
    }
}

static ReadResult next_line(void *context, int64_t number, Line *line, Error *error) {
    Pipe *pipe = context;
    size_t length;
    if (!find_line(pipe, number, &length, error))
        return READ_ERROR;
    if (unread(pipe).length == 0)
        return READ_END;
    if (length == unread(pipe).length)
        arrput(pipe->buffer, '\n');
    char *text = pipe->buffer + pipe->used;
    pipe->used += length + 1;
    *line = line_in_place(text, length, number);
    if (utf8_valid_length(line->text, line->length) == line->length)
        return READ_ONE;
    input_error(error, "%s:%" PRId64 ": the text is not UTF-8; convert it, or set encoding",
                pipe->name, number);
    return READ_ERROR;
}

/* ---- Tables ---- */

/* Between tabs, and in a table of one column, only the whole file shows whether quotes enclose
 * cells or are plain text. That matters if there are quotes, and costs nothing if the pipe is so
 * fast that nobody can be waiting for each answer. */
static bool can_read_on(const Pipe *pipe, const Table *table) {
    if (!table->delimited)
        return table->json || table->plain.reader;
    const bool quoting_is_certain = !pipe->copy_has_tab && table->header.row.fields->length > 1;
    return quoting_is_certain || (!pipe->copy_has_quote && !sample_is_full(pipe));
}

bool pipe_open_table(Pipe *pipe, Table *table, const DataOptions *options, int flags, Tally *tally,
                     Error *error) {
    const bool is_typed = isatty(pipe->descriptor);
    const Tally before = *tally;
    flags |= TABLE_EVERY_LINE | (is_typed ? TABLE_PREFER_PLAIN : 0);
    *table = (Table){0};
    /* The sample may end too early, as after a header, and is then extended. */
    bool may_stream = !options->encoding || encoding_is_utf8(options->encoding);
    while (may_stream) {
        if (!extend_sample(pipe, error))
            return false;
        if (pipe->ended || !pipe->copy_is_utf8)
            break;
        const bool opened = table_open(table, pipe->copy.path, options, flags, tally, error);
        if (opened && can_read_on(pipe, table)) {
            table->file.read_on = next_line;
            table->file.context = pipe;
            return true;
        }
        if (is_typed)
            return opened;
        may_stream = !opened && !sample_is_full(pipe);
        table_close(table);
        *tally = before;
    }
    return pipe_copy_rest(pipe, error) &&
           table_open(table, pipe->copy.path, options, flags, tally, error);
}

bool pipe_check_drained(Pipe *pipe, Error *error) {
    if (pipe->wait && !pipe->ended && !pipe->wait(pipe->context, error))
        return false;
    const ReadResult rest = pipe_start(pipe, error);
    if (rest == READ_ONE)
        input_error(error, "%s: there is more text after the JSON document; give one record a line",
                    pipe->name);
    return rest == READ_END;
}
