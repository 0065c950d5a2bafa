#include "commands/predict/output.h"

#include <errno.h>
#include <signal.h>
#include <strings.h>
#include <unistd.h>

#include "base/folder.h"
#include "commands/predict/csv.h"

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static bool check_format(const char *path, Error *error) {
    static const char *const OTHERS[] = {".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".gz"};
    for (int i = 0; i < COUNT_OF(OTHERS); i++)
        if (has_extension(path, OTHERS[i]))
            return input_error(error, "output_file cannot be a %s file; use .jsonl, .csv or .tsv",
                               OTHERS[i]);
    return true;
}

bool output_open(Output *output, const char *path, const char *const *fields, bool is_typed,
                 Error *error) {
    /* Whoever names a file does not want its lines to fill their terminal. */
    *output = (Output){.prints = !path || is_typed || !isatty(STDOUT_FILENO), .fields = fields};
    if (!path)
        return true;
    /* The file is still wanted when the reader of standard output has gone, as after `| head`. */
    ASSERT(signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    output->delimiter = (char)(has_extension(path, ".csv")   ? ','
                               : has_extension(path, ".tsv") ? '\t'
                                                             : 0);
    return check_format(path, error) && folder_create(path_parent(path).text, error) &&
           draft_open(&output->file, path, error) &&
           (!output->delimiter || temporary_file_open(&output->lines, error));
}

static bool print(Output *output, Slice lines, Error *error) {
    while (output->prints && lines.length > 0) {
        const ssize_t count = write(STDOUT_FILENO, lines.bytes, lines.length);
        if (count >= 0)
            lines = slice_between(lines, (size_t)count, lines.length);
        else if (errno == EPIPE && output->file.stream)
            output->prints = false;
        else if (errno != EINTR)
            return system_error(error, "cannot write to standard output: %s", strerror(errno));
    }
    return true;
}

bool output_write(Output *output, Slice lines, Error *error) {
    if (!print(output, lines, error))
        return false;
    if (output->delimiter)
        return temporary_file_append(&output->lines, lines.bytes, lines.length, error);
    return !output->file.stream ||
           fwrite(lines.bytes, 1, lines.length, output->file.stream) == lines.length ||
           system_error(error, "%s: cannot write: %s", output->file.path, strerror(errno));
}

bool output_commit(Output *output, Error *error) {
    return !output->file.stream ||
           ((!output->delimiter ||
             csv_from_json_lines(output->lines.path, output->fields, output->delimiter,
                                 output->file.stream, error)) &&
            draft_commit(&output->file, error));
}

void output_close(Output *output) {
    draft_discard(&output->file);
    temporary_file_close(&output->lines);
}
