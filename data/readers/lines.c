#include "data/readers/lines.h"

bool data_lines_open(DataLines *lines, const char *path, Error *error) {
    *lines = (DataLines){.reader = lines_open(path, error)};
    return lines->reader;
}

ReadResult data_lines_next(DataLines *lines, Error *error) {
    if (!lines->rest.bytes) {
        Line line;
        ReadResult result = lines_next(lines->reader, &line, error);
        if (result != READ_ONE)
            return result;
        lines->rest = (Slice){line.text, line.length};
    }
    Slice rest = lines->rest;
    bool may_split = lines->number++ == 0 || lines->splits_at_return;
    const char *end = may_split ? memchr(rest.bytes, '\r', rest.length) : NULL;
    lines->splits_at_return |= end != NULL;
    lines->text = end ? (Slice){rest.bytes, (size_t)(end - rest.bytes)} : rest;
    lines->rest = end ? slice_between(rest, lines->text.length + 1, rest.length) : (Slice){0};
    return READ_ONE;
}

ReadResult data_lines_next_filled(DataLines *lines, Error *error) {
    ReadResult result;
    do
        result = data_lines_next(lines, error);
    while (result == READ_ONE && slice_trim_left(lines->text).length == 0);
    return result;
}

void data_lines_close(DataLines *lines) {
    lines_close(lines->reader);
    *lines = (DataLines){0};
}
