#include "data/readers/lines.h"

bool data_lines_open(DataLines *lines, DataFile *file, Error *error) {
    *lines = (DataLines){.file = file, .reader = lines_open_as(file->path, file->encoding, error)};
    return lines->reader;
}

/* If the encoding changes, the file is opened again and read up to the same line. */
static ReadResult read_line(DataLines *lines, Line *line, Error *error) {
    ReadResult result = lines_next(lines->reader, line, error);
    if (result == READ_ERROR && encoding_fall_back(lines->file, error)) {
        lines_close(lines->reader);
        lines->reader = lines_open_as(lines->file->path, lines->file->encoding, error);
        result = lines->reader ? READ_ONE : READ_ERROR;
        for (int64_t i = 0; result == READ_ONE && i <= lines->lines_read; i++)
            result = lines_next(lines->reader, line, error);
    }
    if (result == READ_END && lines->file->read_on)
        result = lines->file->read_on(lines->file->context, lines->number + 1, line, error);
    lines->lines_read++;
    return result;
}

ReadResult data_lines_next(DataLines *lines, Error *error) {
    if (lines->rest.length == 0) {
        Line line;
        ReadResult result = read_line(lines, &line, error);
        if (result != READ_ONE)
            return result;
        lines->rest = (Slice){line.text, line.length};
        lines->is_crlf = line.is_crlf;
    }
    Slice rest = lines->rest;
    bool may_split = lines->number++ == 0 || lines->splits_at_return;
    const char *end = may_split ? memchr(rest.bytes, '\r', rest.length) : NULL;
    lines->splits_at_return |= end != NULL;
    lines->text = end ? (Slice){rest.bytes, (size_t)(end - rest.bytes)} : rest;
    lines->rest = end ? slice_between(rest, lines->text.length + 1, rest.length) : (Slice){0};
    if (end) /* A "\r" is last in the reader's line only if another one followed it. */
        lines->ending = lines->rest.length > 0 ? "\r" : "\r\r\n";
    else
        lines->ending = lines->is_crlf ? "\r\n" : "\n";
    return READ_ONE;
}

ReadResult data_lines_next_filled(DataLines *lines, Error *error) {
    ReadResult result;
    do
        result = data_lines_next(lines, error);
    while (result == READ_ONE && slice_trim_left(lines->text).length == 0);
    return result;
}

ReadResult data_lines_next_inner(DataLines *lines, Error *error) {
    if (lines->lines_held == 0) {
        const int64_t before = lines->number;
        const ReadResult result = data_lines_next_filled(lines, error);
        if (result != READ_ONE)
            return result;
        lines->held = lines->text;
        lines->lines_held = lines->number - before;
        lines->number = before;
    }
    lines->number++;
    lines->text = --lines->lines_held > 0 ? slice_of("") : lines->held;
    return READ_ONE;
}

void data_lines_close(DataLines *lines) {
    lines_close(lines->reader);
    *lines = (DataLines){0};
}
