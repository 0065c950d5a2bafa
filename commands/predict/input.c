#include "commands/predict/input.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/log.h"
#include "data/files/source.h"
#include "data/samples/own_ids.h"

static void put_text(JsonWriter *out, const TextFlag *flag, int64_t row) {
    if (flag->name)
        json_put_string(out, flag->name, flag->texts[arrlen(flag->texts) > 1 ? row : 0]);
}

static bool write_flag_rows(Input *input, const Arguments *arguments, Error *error) {
    input->name = xstrdup("the command line");
    if (!temporary_file_open(&input->texts, error))
        return false;
    JsonWriter out = {.stream = input->texts.stream};
    for (int64_t row = 0; row < arguments_row_count(arguments); row++) {
        json_begin_object(&out, NULL);
        put_text(&out, &arguments->first, row);
        put_text(&out, &arguments->second, row);
        json_end(&out);
    }
    input->source = xstrdup(input->texts.path);
    return temporary_file_append(&input->texts, "", 0, error);
}

/* After "< FILE" the file is read by its name, whose extension tells its format. */
static bool find_redirected_file(Input *input) {
    const Path path = path_resolve("/proc/self/fd/0");
    struct stat opened, named;
    if (fstat(STDIN_FILENO, &opened) != 0 || !S_ISREG(opened.st_mode) || opened.st_size == 0 ||
        lseek(STDIN_FILENO, 0, SEEK_CUR) != 0 || stat(path.text, &named) != 0 ||
        opened.st_dev != named.st_dev || opened.st_ino != named.st_ino)
        return false;
    input->name = xstrdup(path.text);
    input->source = xstrdup(path.text);
    return true;
}

static bool open_pipe(Input *input, int descriptor, const char *name, Error *error) {
    input->name = xstrdup(name);
    input->is_typed = isatty(descriptor);
    input->pipe = pipe_open(descriptor, input->name, error);
    return input->pipe;
}

bool input_locate(Input *input, const Arguments *arguments, Error *error) {
    const char *source = arguments->source;
    *input = (Input){.line_by_line = arguments->line_by_line};
    if (arguments->first.name)
        return write_flag_rows(input, arguments, error);
    if (!source || strcmp(source, "-") == 0 || strcmp(source, "/dev/stdin") == 0)
        return find_redirected_file(input) ||
               open_pipe(input, STDIN_FILENO, "standard input", error);

    struct stat status;
    if (stat(source, &status) != 0 || !S_ISFIFO(status.st_mode)) {
        input->name = xstrdup(source_label(source).text);
        input->source = xstrdup(source);
        return true;
    }
    const int descriptor = open(source, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return input_error(error, "%s: cannot open: %s", source, strerror(errno));
    input->own_descriptor = descriptor;
    return open_pipe(input, descriptor, source, error);
}

static bool open_piped_table(Input *input, const DataOptions *options, int flags, Error *error) {
    const ReadResult start = pipe_start(input->pipe, error);
    input->is_empty = start == READ_END;
    if (start != READ_ONE)
        return input->is_empty;
    if (!pipe_open_table(input->pipe, &input->table, options, flags, &input->tally, error))
        return false;
    input->holds_tokens = holds_own_ids(&input->table.header.row);
    if (!input->holds_tokens)
        return true;
    input->source = xstrdup(pipe_copy_path(input->pipe));
    return pipe_copy_rest(input->pipe, error);
}

static bool open_files(Input *input, const DataOptions *options, int flags, Error *error) {
    input->holds_tokens = is_token_file(input->source);
    if (input->holds_tokens)
        return true;
    if (!table_open(&input->table, input->source, options, flags, &input->tally, error))
        return false;
    input->holds_tokens = holds_own_ids(&input->table.header.row);
    return true;
}

/* Plain lines may happen to look like a header or like CoNLL, and some would then get no answer. */
static void note_guessed_format(const Input *input) {
    const Table *table = &input->table;
    const bool name_tells = !input->pipe && table->path && !strcasestr(table->path, ".txt") &&
                            strchr(path_base_name(table->path), '.');
    if ((table->delimited || table->conll) && !name_tells)
        log_note("%s is read as %s; if each line is a text, add --line_by_line", input->name,
                 table->conll ? "CoNLL, with a word on each line" : "a table");
}

bool input_open(Input *input, const DataOptions *options, int flags, Error *error) {
    if (input->is_open)
        return true;
    input->is_open = true;
    flags |= TABLE_TEST_FILE | TABLE_KEEP_BAD_ROWS | (input->line_by_line ? TABLE_PREFER_PLAIN : 0);
    const bool ok = (input->pipe ? open_piped_table : open_files)(input, options, flags, error);
    note_guessed_format(input);
    if (ok && input->line_by_line && !input->is_empty && !input->table.plain.reader)
        log_note("no effect: line_by_line: %s is not plain text", input->name);
    return ok;
}

void input_rename_in(const Input *input, Error *error) {
    const char *path = input->pipe ? pipe_copy_path(input->pipe) : input->texts.path;
    const Error before = *error;
    const char *at = *path ? strstr(before.message, path) : NULL;
    if (at)
        (void)snprintf(error->message, sizeof error->message, "%.*s%s%s",
                       (int)(at - before.message), before.message, input->name, at + strlen(path));
}

void input_close(Input *input) {
    table_close(&input->table);
    pipe_close(input->pipe);
    if (input->own_descriptor)
        (void)close(input->own_descriptor); /* It was only read. */
    temporary_file_close(&input->texts);
    free(input->name);
    free(input->source);
}
