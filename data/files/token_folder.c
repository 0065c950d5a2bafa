#include "data/files/token_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/folder.h"
#include "data/token_file.h"

#define FOUR_DIGITS "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

char *token_folder_usual(void) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return xformat("%s/ballast", cache);
    return home && *home ? xformat("%s/.cache/ballast", home) : NULL;
}

char *token_folder_private(bool create) {
    const char *temporary = getenv("TMPDIR");
    char *folder =
        xformat("%s/ballast-%u", temporary && *temporary ? temporary : "/tmp", (unsigned)geteuid());
    struct stat status;
    if ((!create || mkdir(folder, 0700) == 0 || errno == EEXIST) && lstat(folder, &status) == 0 &&
        S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & 0077) == 0)
        return folder;
    free(folder);
    return NULL;
}

static bool is_token_file_name(const char *name) {
    return fnmatch("*.tokens?(.index)", name, FNM_EXTMATCH) == 0;
}

void token_folder_remove_drafts(const char *folder) {
    drafts_remove_abandoned(folder, is_token_file_name);
}

/* Many file systems do not keep the time of access by themselves. The time of modification must
 * stay, since other runs watch it. Only the file's owner can do this, and others go without. */
void token_folder_mark_used(const char *path) {
    const struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    (void)utimensat(AT_FDCWD, path, times, 0);
}

/* Looking at the file must not count as using it, but only its owner may ask for that. */
static bool starts_as_token_file(const char *path) {
    const int flags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int descriptor = open(path, flags | O_NOATIME);
    if (descriptor < 0)
        descriptor = open(path, flags);
    if (descriptor < 0)
        return false;
    const bool is_ours = token_file_has_magic(descriptor);
    (void)close(descriptor); /* It was only read. */
    return is_ours;
}

bool token_folder_list(const char *folder, CachedFile **files, Error *error) {
    static const char NAME[] = "*-" FOUR_DIGITS FOUR_DIGITS FOUR_DIGITS FOUR_DIGITS ".tokens";
    Names names;
    const bool ok = folder_list(folder, &names, error);
    for (int i = 0; ok && i < names.count; i++) {
        const Path path = path_in(folder, names.items[i]->d_name);
        struct stat status;
        if (fnmatch(NAME, names.items[i]->d_name, 0) != 0 || lstat(path.text, &status) != 0 ||
            !S_ISREG(status.st_mode) || !starts_as_token_file(path.text))
            continue;
        const CachedFile file = {xstrdup(path.text), status.st_size,
                                 max64(status.st_atime, status.st_mtime)};
        arrput(*files, file);
    }
    names_free(&names);
    return ok;
}
