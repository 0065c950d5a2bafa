#include "checkpoint/formats/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/json_writer.h"
#include "checkpoint/formats/torch_file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

enum { LENGTH_BYTES = 8 };

static const char DAMAGED[] = "the file is damaged or incomplete, so fetch it again";

struct ShardFile {
    char *path;
    int descriptor;
    int64_t size;
    int64_t data; /* the offset at which the header ends */
    Json *header;
    Pickle pickle; /* A PyTorch file has a pickle in place of the JSON header. */
};

static bool read_header(ShardFile *shard, Error *error) {
    uint64_t length = 0;
    if (shard->size < LENGTH_BYTES)
        return input_error(error, "%s: too short for a safetensors file; %s", shard->path, DAMAGED);
    if (!file_read_at(shard->descriptor, &length, LENGTH_BYTES, 0))
        return system_error(error, "%s: cannot read: %s", shard->path, strerror(errno));
    if (memcmp(&length, "version ", LENGTH_BYTES) == 0)
        return input_error(error, "%s: a Git LFS pointer, not the weights; run `git lfs pull`",
                           shard->path);
    if (length > (uint64_t)min64(shard->size - LENGTH_BYTES, SAFETENSORS_MAX_HEADER))
        return input_error(error,
                           "%s: a header of %" PRIu64 " bytes passes the end of the file or the "
                           "limit of %d MiB; %s",
                           shard->path, length, (int)(SAFETENSORS_MAX_HEADER / MIB), DAMAGED);

    char *text = xcalloc(length + 1, 1);
    if (file_read_at(shard->descriptor, text, (int64_t)length, LENGTH_BYTES))
        shard->header = json_parse(text, length, JSON_STRICT, shard->path, 1, error);
    else
        system_error(error, "%s: cannot read: %s", shard->path, strerror(errno));
    free(text);
    if (shard->header && !json_is(shard->header, JSON_OBJECT))
        return input_error(error, "%s: the header is not an object; %s", shard->path, DAMAGED);
    shard->data = LENGTH_BYTES + (int64_t)length;
    return shard->header != NULL;
}

static bool read_shape(const Json *shape, StoredTensor *tensor) {
    if (!json_is(shape, JSON_ARRAY) || shape->length > SAFETENSORS_MAX_RANK)
        return false;
    tensor->count = 1;
    for (; tensor->rank < (int)shape->length; tensor->rank++) {
        int64_t *size = &tensor->shape[tensor->rank];
        if (!json_to_int(&shape->items[tensor->rank], size) || *size < 0 ||
            __builtin_mul_overflow(tensor->count, *size, &tensor->count))
            return false;
    }
    return true;
}

static bool read_type(const char *name, DType *type) {
    static const char *const NAMES[] = {
        [DTYPE_F32] = "F32", [DTYPE_F16] = "F16", [DTYPE_BF16] = "BF16"};
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i]) == 0) {
            *type = (DType)i;
            return true;
        }
    return false;
}

/* Returns what is wrong with the entry, or NULL. */
static const char *read_entry(const ShardFile *shard, const Json *entry, StoredTensor *tensor) {
    const Json *range = json_get(entry, "data_offsets");
    int64_t begin, end;
    *tensor = (StoredTensor){.name = entry->key,
                             .type_name = json_text(json_get(entry, "dtype")),
                             .path = shard->path,
                             .descriptor = shard->descriptor};
    if (strlen(entry->key) != entry->key_length)
        return "has a zero byte in its name";
    if (!tensor->type_name)
        return "has no dtype";
    if (!read_shape(json_get(entry, "shape"), tensor))
        return "has an impossible shape";
    if (!json_is(range, JSON_ARRAY) || range->length != 2 ||
        !json_to_int(&range->items[0], &begin) || !json_to_int(&range->items[1], &end))
        return "has no data_offsets";
    if (begin < 0 || end < begin || end > shard->size - shard->data)
        return "lies outside the file";

    tensor->offset = shard->data + begin;
    tensor->readable = read_type(tensor->type_name, &tensor->type);
    int64_t size = dtype_size(tensor->type);
    if (tensor->readable && ((end - begin) % size != 0 || (end - begin) / size != tensor->count))
        return "has more or fewer bytes than its shape needs";
    return NULL;
}

static bool add_torch_tensors(Safetensors *files, ShardFile *shard, Error *error) {
    const StoredTensor like = {.path = shard->path, .descriptor = shard->descriptor};
    Mapping file;
    bool ok = file_map(shard->path, &file, error) &&
              torch_file_list(file, like, &shard->pickle, &files->tensors, error);
    file_unmap(&file);
    return ok;
}

/* Takes ownership of `path`. A shard that is open already is not read again. */
static bool add_shard(Safetensors *files, char *path, Error *error) {
    for (ptrdiff_t i = 0; i < arrlen(files->shards); i++)
        if (strcmp(files->shards[i].path, path) == 0) {
            free(path);
            return true;
        }
    arrput(files->shards, ((ShardFile){.path = path, .descriptor = -1}));
    if (arrlen(files->shards) > SAFETENSORS_MAX_SHARDS)
        return input_error(error,
                           "%s: more than %d shards; save the model with a larger max_shard_size",
                           files->path, SAFETENSORS_MAX_SHARDS);

    ShardFile *shard = &arrlast(files->shards);
    if (!file_open(path, &shard->descriptor, &shard->size, error))
        return false;
    const char *extension = strrchr(path, '.');
    if (extension && strcmp(extension, ".bin") == 0)
        return add_torch_tensors(files, shard, error);
    if (!read_header(shard, error))
        return false;
    JSON_EACH(entry, shard->header) {
        if (strcmp(entry->key, "__metadata__") == 0)
            continue;
        const char *fault = read_entry(shard, entry, arraddnptr(files->tensors, 1));
        if (fault)
            return input_error(error, "%s: tensor %.200s %s; %s", path, entry->key, fault, DAMAGED);
    }
    return true;
}

/* A shard's name may have no slash, so that it stays in the folder. It may be a symbolic link, as
 * all files in the hub's cache are. */
static bool add_listed_shards(Safetensors *files, const Json *index, Error *error) {
    const Json *map = json_get(index, "weight_map");
    const char *slash = strrchr(files->path, '/');
    int folder_length = slash ? (int)(slash + 1 - files->path) : 0;
    if (!json_is(map, JSON_OBJECT))
        return input_error(error, "%s: no weight_map object; %s", files->path, DAMAGED);

    JSON_EACH(entry, map) {
        const char *name = json_text(entry);
        if (!name || strlen(name) != entry->length || strchr(name, '/'))
            return input_error(error,
                               "%s:%d: the shard of %.200s must be the plain name of a file "
                               "in the same folder",
                               files->path, entry->line, entry->key);
        if (!add_shard(files, xformat("%.*s%s", folder_length, files->path, name), error))
            return false;
    }
    return true;
}

static bool add_shards(Safetensors *files, Error *error) {
    const char *extension = strrchr(files->path, '.');
    if (!extension || strcmp(extension, ".json") != 0)
        return add_shard(files, xstrdup(files->path), error);

    Json *index = json_load(files->path, JSON_STRICT, error);
    bool ok = index && add_listed_shards(files, index, error);
    json_free(index);
    return ok;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

static bool sort_tensors(Safetensors *files, Error *error) {
    files->count = arrlen(files->tensors);
    if (files->count == 0)
        return input_error(error, "%s: holds no tensors; %s", files->path, DAMAGED);
    qsort(files->tensors, (size_t)files->count, sizeof *files->tensors, by_name);
    for (const StoredTensor *t = files->tensors + 1; t < files->tensors + files->count; t++)
        if (by_name(t - 1, t) == 0)
            return input_error(error, "%s: tensor %.200s is also in %s; save the model again",
                               t->path, t->name, t[-1].path);
    return true;
}

Safetensors *safetensors_open(const char *path, Error *error) {
    Safetensors *files = NEW(Safetensors, 1);
    files->path = xstrdup(path);
    if (add_shards(files, error) && sort_tensors(files, error))
        return files;
    safetensors_close(files);
    return NULL;
}

void safetensors_close(Safetensors *files) {
    if (!files)
        return;
    for (ptrdiff_t i = 0; i < arrlen(files->shards); i++) {
        ShardFile *shard = &files->shards[i];
        if (shard->descriptor >= 0)
            (void)close(shard->descriptor); /* It was only read. */
        json_free(shard->header);
        pickle_free(&shard->pickle);
        free(shard->path);
    }
    arrfree(files->shards);
    arrfree(files->tensors);
    free(files->path);
    free(files);
}

const StoredTensor *safetensors_find(const Safetensors *files, const char *name) {
    return bsearch(&(StoredTensor){.name = name}, files->tensors, (size_t)files->count,
                   sizeof *files->tensors, by_name);
}

bool safetensors_read(const StoredTensor *tensor, int64_t first, int64_t count, float *out,
                      Error *error) {
    ASSERT(tensor->readable && first >= 0 && count >= 0 && count <= tensor->count - first);
    if (tensor->strided)
        return torch_file_gather(tensor, first, count, out, error);
    uint16_t halves[16384];
    bool wide = tensor->type == DTYPE_F32;
    int64_t size = dtype_size(tensor->type), step = wide ? count : COUNT_OF(halves);

    for (int64_t done = 0; done < count; done += step) {
        int64_t piece = min64(step, count - done);
        if (!file_read_at(tensor->descriptor, wide ? (void *)out : halves, piece * size,
                          tensor->offset + (first + done) * size))
            return system_error(error, "%s: cannot read %s: %s", tensor->path, tensor->name,
                                strerror(errno));
        if (!wide)
            dtype_to_floats(tensor->type, halves, out + done, piece);
    }
    return true;
}

/* Returns the number of elements in all the tensors that the header lists. */
static int64_t write_header(FILE *stream, const Span *spans, int span_count) {
    JsonWriter out = {.stream = stream};
    int64_t count = 0;
    json_begin_object(&out, NULL);
    json_begin_object(&out, "__metadata__");
    json_put_string(&out, "format", "pt");
    json_end(&out);
    for (const Span *span = spans; span < spans + span_count; span++)
        for (const Tensor *t = span->tensors; t < span->tensors + span->tensor_count; t++) {
            json_begin_object(&out, t->name);
            json_put_string(&out, "dtype", "F32");
            json_begin_array(&out, "shape");
            int64_t shape[TENSOR_MOST_RANK];
            for (int i = 0, rank = tensor_shape(t, shape); i < rank; i++)
                json_put_int(&out, NULL, shape[i]);
            json_end(&out);
            json_begin_array(&out, "data_offsets");
            json_put_int(&out, NULL, count * dtype_size(DTYPE_F32));
            count += t->rows * t->columns;
            json_put_int(&out, NULL, count * dtype_size(DTYPE_F32));
            json_end(&out);
            json_end(&out);
        }
    json_end(&out);
    return count;
}

static void write_bytes(SafetensorsWriter *writer, const void *bytes, size_t size) {
    if (!writer->failure && fwrite(bytes, 1, size, writer->draft.stream) != size)
        writer->failure = errno;
}

bool safetensors_begin(SafetensorsWriter *writer, const char *path, const Span *spans,
                       int span_count, Error *error) {
    *writer = (SafetensorsWriter){0};
    if (!draft_open(&writer->draft, path, error))
        return false;

    char *header = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&header, &length);
    if (memory)
        writer->left = write_header(memory, spans, span_count);
    if (!memory || fclose(memory) != 0)
        fatal_error("%s: no memory for the header", path);

    /* Padding the header aligns the tensors that follow it. */
    uint64_t padded = (uint64_t)round_up((int64_t)length, LENGTH_BYTES);
    write_bytes(writer, &padded, LENGTH_BYTES);
    write_bytes(writer, header, length);
    write_bytes(writer, "        ", padded - length);
    free(header);
    return true;
}

void safetensors_put(SafetensorsWriter *writer, const float *values, int64_t count) {
    ASSERT(count <= writer->left);
    writer->left -= count;
    write_bytes(writer, values, (size_t)count * sizeof *values);
}

bool safetensors_commit(SafetensorsWriter *writer, Error *error) {
    ASSERT(writer->left == 0);
    if (!writer->failure)
        return draft_commit(&writer->draft, error);
    system_error(error, "%s: cannot write: %s", writer->draft.path, strerror(writer->failure));
    draft_discard(&writer->draft);
    return false;
}
