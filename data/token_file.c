#include "data/token_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/containers.h"
#include "base/json_writer.h"

enum {
    FORMAT_VERSION = 1,
    MOST_DESCRIPTION_BYTES = MIB,
    MOST_COLUMN_BYTES = 4096,
    SCAN_BYTES = 8 * MIB,
};

typedef struct {
    char magic[8];
    uint32_t version, reserved;
} Header;

/* The counts and the checksum come last, so that the file can be written in one pass. */
typedef struct {
    int64_t count, index_offset;
    uint32_t description_bytes;
    uint32_t checksum; /* CRC-32 of every byte before it */
} Trailer;

static const Header current = {{'\x89', 'B', 'A', 'L', 'T', 'O', 'K', '\n'}, FORMAT_VERSION, 0};

static const struct {
    const char *key;
    size_t offset;
} special_fields[] = {
    {"vocabulary_size", offsetof(SpecialIds, size)},
    {"first_id", offsetof(SpecialIds, first)},
    {"last_id", offsetof(SpecialIds, last)},
    {"padding_id", offsetof(SpecialIds, padding)},
    {"mask_id", offsetof(SpecialIds, mask)},
    {"end_id", offsetof(SpecialIds, end)},
    {"first_sentinel_id", offsetof(SpecialIds, first_sentinel)},
    {"sentinels", offsetof(SpecialIds, sentinels)},
};

static int32_t *special_field(const SpecialIds *specials, int field) {
    return bytes_after(specials, (int64_t)special_fields[field].offset);
}

/* Writing. */

static void put(TokenWriter *writer, const void *bytes, size_t size) {
    (void)fwrite(bytes, 1, size, writer->file.stream); /* ferror shows a failure later. */
    writer->checksum = (uint32_t)crc32_z(writer->checksum, bytes, size);
    writer->size += (int64_t)size;
}

static bool cannot_write(const TokenWriter *writer, Error *error) {
    return system_error(error,
                        "%s: cannot write: %s; make room, or set token_cache_dir to another folder",
                        writer->file.path, strerror(errno));
}

bool token_writer_open(TokenWriter *writer, const char *path, Error *error) {
    *writer = (TokenWriter){0};
    char *index_path = xformat("%s.index", path);
    bool ok =
        draft_open(&writer->file, path, error) && draft_open(&writer->index, index_path, error);
    free(index_path);
    if (ok)
        put(writer, &current, sizeof current);
    else
        token_writer_discard(writer);
    return ok;
}

bool token_writer_add(TokenWriter *writer, Slice records, Error *error) {
    for (int64_t at = 0, left = (int64_t)records.length; at < left; writer->count++) {
        int64_t offset = writer->size + at;
        (void)fwrite(&offset, sizeof offset, 1, writer->index.stream);
        Record record;
        int64_t size = record_unpack(records.bytes + at, left - at, &record);
        ASSERT(size > 0);
        at += size;
    }
    put(writer, records.bytes, records.length);
    return !(ferror(writer->file.stream) || ferror(writer->index.stream)) ||
           cannot_write(writer, error);
}

static bool put_index(TokenWriter *writer, int64_t records_end) {
    FILE *index = writer->index.stream;
    if (fflush(index) != 0 || fseek(index, 0, SEEK_SET) != 0)
        return false;
    char block[16 * KIB];
    while (!feof(index) && !ferror(index))
        put(writer, block, fread(block, 1, sizeof block, index));
    put(writer, &records_end, sizeof records_end);
    return !ferror(index);
}

static void put_columns(JsonWriter *out, const ColumnsRead *columns) {
    const char *const fields[][2] = {{"first", columns->first},
                                     {"second", columns->second},
                                     {"answer", columns->answer},
                                     {"source_template", columns->source_template}};
    /* A name of absurd length would take the description past its limit. */
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (fields[i][1] && strlen(fields[i][1]) > MOST_COLUMN_BYTES)
            return;
    json_begin_object(out, "columns");
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (fields[i][1])
            json_put_string(out, fields[i][0], fields[i][1]);
    json_end(out);
}

static void put_spellings(JsonWriter *out, const LabelSpelling *spellings) {
    json_begin_object(out, "label_spellings");
    for (int64_t i = 0; i < shlen(spellings); i++) {
        if (!spellings[i].other && strcmp(spellings[i].key, spellings[i].first) == 0)
            continue;
        json_begin_array(out, spellings[i].key);
        json_put_string(out, NULL, spellings[i].first);
        if (spellings[i].other)
            json_put_string(out, NULL, spellings[i].other);
        json_end(out);
    }
    json_end(out);
}

static bool put_description(TokenWriter *writer, const TokenFileInfo *description,
                            const LabelSpelling *spellings, const Tally *tally) {
    char *text = NULL, fingerprint[17];
    size_t length = 0;
    JsonWriter out = {.stream = open_memstream(&text, &length)};
    if (!out.stream)
        return false;
    (void)snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, description->tokenizer);
    json_begin_object(&out, NULL);
    json_put_string(&out, "task", description->task);
    json_put_bool(&out, "encoder_decoder", description->encoder_decoder);
    json_put_bool(&out, "numbered_labels", description->numbered_labels);
    json_put_string(&out, "tokenizer", fingerprint);
    for (int i = 0; i < COUNT_OF(special_fields); i++)
        json_put_int(&out, special_fields[i].key, *special_field(&description->specials, i));
    put_columns(&out, &description->columns);
    put_spellings(&out, spellings);
    if (description->class_names)
        json_put_value(&out, "class_names", description->class_names);
    json_begin_array(&out, "notes");
    if (tally->columns[0])
        json_put_string(&out, NULL, tally->columns);
    for (TallyKind kind = 0; kind < TALLY_KINDS; kind++) {
        char *note = tally_describe(tally, kind);
        if (note)
            json_put_string(&out, NULL, note);
        free(note);
    }
    json_end(&out);
    json_end(&out);
    bool ok = fclose(out.stream) == 0;
    if (ok)
        put(writer, text, length);
    free(text);
    return ok;
}

bool token_writer_commit(TokenWriter *writer, const TokenFileInfo *description,
                         const LabelSpelling *spellings, const Tally *tally, Error *error) {
    int64_t records_end = writer->size;
    put(writer, "\0\0\0", (size_t)(round_up(records_end, 8) - records_end));
    Trailer trailer = {.count = writer->count, .index_offset = writer->size};
    bool ok = put_index(writer, records_end);
    int64_t description_offset = writer->size;
    ok = (ok && put_description(writer, description, spellings, tally)) ||
         cannot_write(writer, error);
    trailer.description_bytes = (uint32_t)(writer->size - description_offset);
    put(writer, &trailer, offsetof(Trailer, checksum));
    trailer.checksum = writer->checksum;
    put(writer, &trailer.checksum, sizeof trailer.checksum);
    ok = ok && draft_commit(&writer->file, error);
    token_writer_discard(writer);
    return ok;
}

void token_writer_discard(TokenWriter *writer) {
    draft_discard(&writer->file);
    draft_discard(&writer->index);
}

/* Reading. */

bool token_file_has_magic(int descriptor) {
    char magic[sizeof current.magic];
    return file_read_at(descriptor, magic, sizeof magic, 0) &&
           memcmp(magic, current.magic, sizeof magic) == 0;
}

bool is_token_file(const char *path) {
    int descriptor;
    int64_t size;
    Error ignored;
    if (!file_open(path, &descriptor, &size, &ignored))
        return false;
    const bool is = token_file_has_magic(descriptor);
    (void)close(descriptor); /* Nothing was written, so nothing can be lost. */
    return is;
}

/* Lets the kernel drop the pages that a scan has finished with on its way from `from` to `to`, so
 * that a file larger than memory never fills it. */
static void release(const TokenFile *file, int64_t from, int64_t to) {
    int64_t begin = from - from % SCAN_BYTES, end = to - to % SCAN_BYTES;
    if (begin < end) /* This is only a hint, so a failure does not matter. */
        (void)madvise(bytes_after(file->mapping.bytes, begin), (size_t)(end - begin),
                      MADV_DONTNEED);
}

static uint32_t checksum_on(const TokenFile *file, uint32_t checksum, int64_t from, int64_t to) {
    while (from < to) {
        int64_t size = min64(to - from, SCAN_BYTES);
        checksum = (uint32_t)crc32_z(checksum, file->mapping.bytes + from, (size_t)size);
        release(file, from, from + size);
        from += size;
    }
    return checksum;
}

static bool parts_fit(const Trailer *trailer, int64_t size) {
    int64_t index_end = size - (int64_t)sizeof *trailer - trailer->description_bytes;
    return trailer->description_bytes <= MOST_DESCRIPTION_BYTES && trailer->count >= 1 &&
           trailer->count < size / 8 && trailer->index_offset >= (int64_t)sizeof(Header) &&
           trailer->index_offset % 8 == 0 &&
           trailer->index_offset == index_end - 8 * (trailer->count + 1);
}

static bool records_are_sound(const TokenFile *file, int64_t end) {
    int64_t at = sizeof(Header);
    for (int64_t i = 0; i < file->count; i++) {
        Record record;
        int64_t size = record_unpack(file->mapping.bytes + at, end - at, &record);
        if (file->index[i] != at || size == 0 || !record_is_sound(&record) ||
            (i == 0 && record.continues))
            return false;
        release(file, at, at + size);
        at += size;
    }
    return file->index[file->count] == at;
}

static bool is_list_of_names(const Json *list) {
    bool ok = json_is(list, JSON_ARRAY) && list->length > 0;
    for (size_t i = 0; ok && i < list->length; i++)
        ok = json_is(&list->items[i], JSON_STRING);
    return ok;
}

static bool is_true(const Json *value) {
    return json_is(value, JSON_BOOL) && value->boolean;
}

static bool read_description(TokenFile *file, const char *text, size_t length) {
    Error ignored;
    file->json = json_parse(text, length, JSON_STRICT, "description", 1, &ignored);
    const char *task = json_text(json_get(file->json, "task"));
    const char *tokenizer = json_text(json_get(file->json, "tokenizer"));
    file->notes = json_get(file->json, "notes");
    TokenFileInfo *description = &file->description;
    if (!task || !tokenizer || !json_is(file->notes, JSON_ARRAY))
        return false;
    description->task = task;
    const Json *columns = json_get(file->json, "columns");
    description->columns = (ColumnsRead){
        json_text(json_get(columns, "first")), json_text(json_get(columns, "second")),
        json_text(json_get(columns, "answer")), json_text(json_get(columns, "source_template"))};
    file->spellings = json_get(file->json, "label_spellings");
    description->class_names = json_get(file->json, "class_names");
    if (description->class_names && !is_list_of_names(description->class_names))
        return false;
    description->encoder_decoder = is_true(json_get(file->json, "encoder_decoder"));
    description->numbered_labels = is_true(json_get(file->json, "numbered_labels"));
    description->tokenizer = strtoull(tokenizer, NULL, 16);
    for (int i = 0; i < COUNT_OF(special_fields); i++) {
        int64_t value;
        if (!json_to_int(json_get(file->json, special_fields[i].key), &value) || value < -1 ||
            value > INT32_MAX)
            return false;
        *special_field(&description->specials, i) = (int32_t)value;
    }
    return true;
}

/* Says what is wrong with a mapped file of our format, or returns NULL if nothing is. */
static const char *find_damage(TokenFile *file) {
    int64_t size = file->mapping.size;
    Trailer trailer;
    if (size < (int64_t)(sizeof(Header) + sizeof trailer))
        return "it is cut short";
    memcpy(&trailer, file->mapping.bytes + size - sizeof trailer, sizeof trailer);
    if (!parts_fit(&trailer, size))
        return "it is cut short, or its end is garbled";

    uint32_t of_records = checksum_on(file, 0, 0, trailer.index_offset);
    if (checksum_on(file, of_records, trailer.index_offset, size - 4) != trailer.checksum)
        return "its checksum is wrong";
    file->fingerprint = (uint64_t)trailer.index_offset << 32 | of_records;
    file->count = trailer.count;
    file->index = bytes_after(file->mapping.bytes, trailer.index_offset);
    if (!read_description(file, (const char *)&file->index[file->count + 1],
                          trailer.description_bytes))
        return "its description is incomplete";
    return records_are_sound(file, trailer.index_offset) ? NULL : "a record is malformed";
}

static bool check_file(TokenFile *file, const char *path, Error *error) {
    Header header = current;
    memcpy(&header, file->mapping.bytes, (size_t)min64(file->mapping.size, sizeof header));
    if (memcmp(header.magic, current.magic, sizeof header.magic) != 0)
        return input_error(error, "%s: not a token file", path);
    if (header.version != FORMAT_VERSION)
        return input_error(error,
                           "%s: a token file of format %" PRIu32
                           ", but this program reads format %d; "
                           "update the program, or make the file again with `tokenize`",
                           path, header.version, FORMAT_VERSION);
    const char *damage = find_damage(file);
    return !damage ||
           input_error(error, "%s: the token file is damaged (%s); make it again with `tokenize`",
                       path, damage);
}

/* What it takes to notice that an open file has been written over. */
struct FileWatch {
    char *path;
    int descriptor;
    uint32_t checksum;
    _Atomic int64_t modified; /* in nanoseconds, when the checksum was last found right */
};

/* If the file system cannot say, as on NFS once the file is deleted, the old time stands. */
static int64_t modification_time(const struct FileWatch *watch) {
    struct stat status;
    if (fstat(watch->descriptor, &status) != 0)
        return watch->modified;
    /* Only equality matters, so this may wrap. */
    return (int64_t)((uint64_t)status.st_mtim.tv_sec * 1000000000 +
                     (uint64_t)status.st_mtim.tv_nsec);
}

bool token_file_open(TokenFile *file, const char *path, Error *error) {
    *file = (TokenFile){0};
    int descriptor;
    int64_t size;
    if (!file_open(path, &descriptor, &size, error))
        return false;
    struct FileWatch *watch = file->watch = NEW(struct FileWatch, 1);
    watch->path = xstrdup(path);
    watch->descriptor = descriptor;
    watch->modified = modification_time(watch);
    if (!file_map_descriptor(descriptor, size, path, &file->mapping, error) ||
        !check_file(file, path, error)) {
        token_file_close(file);
        return false;
    }
    memcpy(&watch->checksum, file->mapping.bytes + size - 4, sizeof watch->checksum);
    return true;
}

void token_file_close(TokenFile *file) {
    json_free(file->json);
    arrfree(file->held_index);
    if (file->watch) {
        file_unmap(&file->mapping);
        (void)close(file->watch->descriptor); /* Nothing was written, so nothing can be lost. */
        free(file->watch->path);
        free(file->watch);
    }
    *file = (TokenFile){0};
}

void token_file_hold(TokenFile *file, Slice records) {
    ASSERT(!file->watch);
    const int64_t size = (int64_t)records.length;
    arrsetlen(file->held_index, 0);
    for (int64_t at = 0; at < size;) {
        arrput(file->held_index, at);
        const int64_t bytes = record_unpack(records.bytes + at, size - at, &(Record){0});
        ASSERT(bytes > 0);
        at += bytes;
    }
    file->count = arrlen(file->held_index);
    arrput(file->held_index, size);
    file->index = file->held_index;
    file->mapping = (Mapping){(const unsigned char *)records.bytes, size};
}

void token_file_check_unchanged(const TokenFile *file) {
    struct FileWatch *watch = file->watch;
    if (!watch)
        return;
    const int64_t modified = modification_time(watch);
    if (modified == watch->modified)
        return;
    /* The file may only have been touched. If it is shorter now, this read ends the program too. */
    if (checksum_on(file, 0, 0, file->mapping.size - 4) != watch->checksum)
        fatal_error("%s: the token file was written over while it was in use; to replace a token "
                    "file, write the new one under another name and rename it",
                    watch->path);
    watch->modified = modified;
}

Record token_file_get(const TokenFile *file, int64_t index) {
    ASSERT(index >= 0 && index < file->count);
    int64_t at = file->index[index];
    Record record;
    int64_t size = record_unpack(file->mapping.bytes + at, file->index[index + 1] - at, &record);
    ASSERT(size > 0);
    return record;
}

Record token_file_scan(const TokenFile *file, int64_t index) {
    if (index > 0 && file->watch)
        release(file, file->index[index - 1], file->index[index]);
    return token_file_get(file, index);
}
