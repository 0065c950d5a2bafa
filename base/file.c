#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system/cleanup.h"

char *path_expand_home(const char *path) {
    const char *home = getenv("HOME");
    const bool at_home = path[0] == '~' && (!path[1] || path[1] == '/');
    return at_home ? xformat("%s%s", home && *home ? home : ".", path + 1) : xstrdup(path);
}

bool file_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

bool folder_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_is_empty(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT;
    const struct dirent *entry;
    do
        entry = readdir(folder);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    bool empty = !entry;
    return closedir(folder) == 0 && empty;
}

bool folder_create(const char *path, Error *error) {
    char *part = xformat("%s/", path);
    bool ok = true;
    for (char *slash = strchr(part + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        int cause = mkdir(part, 0777) == 0 ? 0 : errno;
        if (cause && !folder_exists(part))
            ok = (cause == ENOSPC ? system_error : input_error)(
                error, "%s: cannot create the folder: %s", part,
                cause == EEXIST ? "a file has that name" : strerror(cause));
        *slash = '/';
    }
    free(part);
    return ok;
}

bool file_open(const char *path, int *descriptor, int64_t *size, Error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0)
        return input_error(error, "%s: cannot open: %s", path, strerror(errno));
    struct stat status;
    if (fstat(*descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        (void)close(*descriptor);
        *descriptor = -1;
        return input_error(error, "%s: not a regular file", path);
    }
    *size = status.st_size;
    return true;
}

static bool transfer(int descriptor, char *memory, int64_t bytes, int64_t offset, bool writing) {
    for (int64_t done = 0; done < bytes;) {
        size_t left = (size_t)(bytes - done);
        ssize_t moved = writing ? pwrite(descriptor, memory + done, left, offset + done)
                                : pread(descriptor, memory + done, left, offset + done);
        if (moved == 0)
            errno = EIO;
        if (moved <= 0 && errno != EINTR)
            return false;
        done += max64(moved, 0);
    }
    return true;
}

bool file_read_at(int descriptor, void *to, int64_t bytes, int64_t offset) {
    return transfer(descriptor, to, bytes, offset, false);
}

bool file_write_at(int descriptor, const void *from, int64_t bytes, int64_t offset) {
    return transfer(descriptor, (char *)from, bytes, offset, true);
}

/* Reading a mapped page that the file no longer has raises SIGBUS, which would end the program
 * without a word. The handler looks here for what to say. A slot is in use while `bytes` is set. */
static struct {
    char *_Atomic message;
    const unsigned char *_Atomic bytes;
    _Atomic int64_t size;
} mapped_files[1024];

static void on_bus_error(int number, siginfo_t *info, void *context) {
    for (int i = 0; i < COUNT_OF(mapped_files); i++) {
        const uintptr_t begin = (uintptr_t)mapped_files[i].bytes;
        if (!begin || (uintptr_t)info->si_addr - begin >= (uintptr_t)mapped_files[i].size)
            continue;
        const char *message = mapped_files[i].message;
        (void)!write(STDERR_FILENO, message, strlen(message));
        cleanup_run();
        _exit(EXIT_FAILED);
    }
    (void)signal(number, SIG_DFL); /* It is a fault of another kind. */
    (void)raise(number);
}

static void watch_mapping(const Mapping *mapping, const char *path) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    ASSERT(sigaction(SIGBUS, &action, NULL) == 0);
    char *message = xformat(
        "error: %s: the file was cut short, or could not be read, while it was in use\n", path);
    for (char *c = message; c[1]; c++) /* The path must not steer the terminal. */
        if ((unsigned char)*c < ' ')
            *c = '?';
    for (int i = 0; i < COUNT_OF(mapped_files); i++) {
        char *unused = NULL;
        if (atomic_compare_exchange_strong(&mapped_files[i].message, &unused, message)) {
            mapped_files[i].size = mapping->size;
            mapped_files[i].bytes = mapping->bytes;
            return;
        }
    }
    free(message); /* The mapping still works, and only lacks its message. */
}

static void forget_mapping(const Mapping *mapping) {
    for (int i = 0; i < COUNT_OF(mapped_files); i++)
        if (mapped_files[i].bytes == mapping->bytes) {
            mapped_files[i].bytes = NULL;
            free(atomic_exchange(&mapped_files[i].message, NULL));
            return;
        }
}

bool file_map_descriptor(int descriptor, int64_t size, const char *path, Mapping *mapping,
                         Error *error) {
    *mapping = (Mapping){0};
    const void *bytes = size ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (bytes == MAP_FAILED)
        return system_error(error, "%s: cannot map: %s", path, strerror(errno));
    *mapping = (Mapping){bytes, size};
    if (size > 0)
        watch_mapping(mapping, path);
    return true;
}

bool file_map(const char *path, Mapping *mapping, Error *error) {
    int descriptor;
    int64_t size = 0;
    *mapping = (Mapping){0};
    if (!file_open(path, &descriptor, &size, error))
        return false;
    const bool ok = file_map_descriptor(descriptor, size, path, mapping, error);
    (void)close(descriptor); /* It was only read. */
    return ok;
}

void file_unmap(Mapping *mapping) {
    if (mapping->size > 0) {
        forget_mapping(mapping);
        if (munmap((void *)mapping->bytes, (size_t)mapping->size) != 0)
            fatal_error("munmap: %s", strerror(errno));
    }
    *mapping = (Mapping){0};
}

void standard_streams_reserve(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) != descriptor)
            fatal_error("/dev/null: cannot open: %s", strerror(errno));
}

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static bool cannot_write_temporary(Error *error) {
    return system_error(error, "cannot write a temporary file in %s: %s; make room, or set TMPDIR",
                        temporary_folder(), strerror(errno));
}

bool temporary_file_open(TemporaryFile *file, Error *error) {
    char *name = xformat("%s/ballast-XXXXXX", temporary_folder());
    const int descriptor = mkostemp(name, O_CLOEXEC);
    const bool made = descriptor >= 0 && unlink(name) == 0;
    *file = (TemporaryFile){made ? fdopen(descriptor, "w") : NULL, ""};
    const bool ok = file->stream || cannot_write_temporary(error);
    if (ok)
        (void)snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", descriptor);
    else if (descriptor >= 0)
        (void)close(descriptor);
    free(name);
    return ok;
}

bool temporary_file_append(TemporaryFile *file, const void *bytes, size_t size, Error *error) {
    return (fwrite(bytes, 1, size, file->stream) == size && fflush(file->stream) == 0 &&
            !ferror(file->stream)) ||
           cannot_write_temporary(error);
}

void temporary_file_close(TemporaryFile *file) {
    if (file->stream)
        (void)fclose(file->stream); /* Its contents are no longer wanted. */
    *file = (TemporaryFile){0};
}
