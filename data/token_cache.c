#include "data/token_cache.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "base/containers.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/random.h"
#include "data/convert.h"
#include "data/files/source.h"
#include "data/files/token_folder.h"

/* Raise this when the same data and options come to give other records. */
enum { CONVERSION_REVISION = 7 };

static uint64_t mix_bytes(uint64_t key, const void *bytes, size_t size) {
    uint64_t sums = (uint64_t)crc32_z(0, bytes, size) << 32 | adler32_z(1, bytes, size);
    return random_at(random_at(key, size), sums);
}

static bool mix_file(uint64_t *key, const char *path, Error *error) {
    int descriptor;
    int64_t size;
    if (!file_open(path, &descriptor, &size, error))
        return false;
    char *block = xmalloc(MIB);
    bool ok = true;
    for (int64_t at = 0; ok && at < size; at += MIB) {
        int64_t bytes = min64(size - at, MIB);
        ok = file_read_at(descriptor, block, bytes, at) ||
             system_error(error, "%s: cannot read: %s", path, strerror(errno));
        if (ok)
            *key = mix_bytes(*key, block, (size_t)bytes);
    }
    free(block);
    (void)close(descriptor); /* it was only read */
    return ok;
}

/* Of several files, the names count too, because the token file's warnings give them. */
static bool mix_content(uint64_t *key, char *const *files, Error *error) {
    const size_t shared = source_shared_length(files);
    for (int64_t i = 0; i < arrlen(files); i++) {
        if (arrlen(files) > 1)
            *key = mix_bytes(*key, files[i] + shared, strlen(files[i] + shared));
        if (is_token_file(files[i]))
            return input_error(error,
                               "%s: a token file must be a split's only file, and be given by its "
                               "own path",
                               files[i]);
        if (!mix_file(key, files[i], error))
            return false;
    }
    return true;
}

/* The config's keys come in through options->hash. The rest follows from the model and the split.
 * `name` is the first file's, whose extension says how to read it. */
static uint64_t settings_key(const DataSpec *spec, Split split, const char *name) {
    const DataOptions *options = &spec->options;
    const int64_t numbers[] = {
        CONVERSION_REVISION,   split,
        spec->encoder_decoder, spec->vocabulary_size,
        spec->type_count,      spec_longest(spec, split).target,
    };
    ASSERT(options->hash);
    uint64_t key = spec->tokenizer ? tokenizer_vocabulary(spec->tokenizer)->cache_key : 0;
    key = mix_bytes(random_at(key, options->hash(options)), numbers, sizeof numbers);
    key = mix_bytes(key, spec->task->name, strlen(spec->task->name));
    if (split != SPLIT_TEST && spec_holds_out_rows(spec))
        key = random_at(random_at(key, spec->split_seed),
                        (uint64_t)options->validation_split_percentage);
    const ColumnsRead *columns = &spec->settled_columns;
    const char *const texts[] = {name, columns->first, columns->second, columns->answer,
                                 columns->source_template};
    for (int i = 0; i < COUNT_OF(texts); i++)
        key = texts[i] ? mix_bytes(key, texts[i], strlen(texts[i])) : random_mix(key + 1);
    return key;
}

static bool can_write_in(const char *folder, Error *error) {
    return folder_create(folder, error) &&
           (access(folder, W_OK | X_OK) == 0 ||
            input_error(error, "%s: cannot write there: %s", folder, strerror(errno)));
}

/* The path for a file called `name`: where it already is, or else where it can be written. */
static char *cache_path(const DataOptions *options, const char *name, Error *error) {
    char *folder =
        options->token_cache_dir ? xstrdup(options->token_cache_dir) : token_folder_usual();
    char *path = folder ? xformat("%s/%s", folder, name) : NULL;
    bool usable = folder && (file_exists(path) || can_write_in(folder, error));
    free(folder);
    if (usable)
        return path;
    free(path);
    if (options->token_cache_dir) {
        error_within(error, "set token_cache_dir to a folder that can be written");
        return NULL;
    }
    folder = token_folder_private(true);
    if (!folder) {
        input_error(error,
                    "no folder for token files can be written; name one with token_cache_dir");
        return NULL;
    }
    log_note("the cache folder cannot be written, so token files go to %s", folder);
    path = xformat("%s/%s", folder, name);
    free(folder);
    return path;
}

/* The data file's name leads, so that people can tell the token files apart. Whatever is not safe
 * to show or to type in a shell becomes "_". The caller frees the result. */
static char *token_file_name(const char *path, uint64_t key) {
    char *name =
        xformat("%.*s-%016" PRIx64 ".tokens", SLICE_ARG(slice_of(path_base_name(path))), key);
    const bool is_printable = strcmp(text_escaped(name).text, name) == 0;
    for (unsigned char *c = (unsigned char *)name; *c; c++)
        if (*c < 0x80 ? !isalnum(*c) && !strchr("._-+", *c) : !is_printable)
            *c = '_';
    if (*name == '-' || *name == '.')
        *name = '_';
    return name;
}

static bool open_or_make(const DataSpec *spec, Split split, const char *path, TokenFile *file,
                         Error *error) {
    token_folder_remove_drafts(path_parent(path).text);
    if (!spec->options.overwrite_cache && file_exists(path)) {
        token_folder_mark_used(path);
        if (token_file_open(file, path, error))
            return true;
        log_warning("%s is damaged, and is being made again", path);
    }
    TokenWriter writer;
    if (!token_writer_open(&writer, path, error))
        return error_within(error, "set token_cache_dir to a folder that can be written");
    return convert_file(spec_file(spec, split), spec, split, &writer, error) &&
           token_file_open(file, path, error);
}

char *token_cache_open(const DataSpec *spec, Split split, TokenFile *file, Error *error) {
    char **files = source_files(spec_file(spec, split), error);
    if (!files)
        return NULL;
    uint64_t key = settings_key(spec, split, path_base_name(files[0]));
    char *name = mix_content(&key, files, error) ? token_file_name(files[0], key) : NULL;
    paths_free(files);
    char *path = name ? cache_path(&spec->options, name, error) : NULL;
    free(name);
    if (path && open_or_make(spec, split, path, file, error))
        return path;
    free(path);
    return NULL;
}
