#include "training/output_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/shelf.h"

const char *output_dir(const Config *config) {
    return config->output_dir ? config->output_dir : "trainer_output"; /* Hugging Face's default */
}

static bool take(OutputLock *lock, const char *folder, Error *error) {
    lock->descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock->descriptor < 0)
        return reject(error, "output_dir %s: cannot open: %s", folder, strerror(errno));
    lock->locked = true;
    if (flock(lock->descriptor, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return reject(error, "output_dir %s is in use by another run; wait for it, or give another",
                      folder);
    log_warning("output_dir %s cannot be locked (%s), so nothing keeps other runs out of it",
                folder, strerror(errno));
    return true;
}

bool output_check(OutputLock *lock, const Config *config, Error *error) {
    const char *folder = output_dir(config);
    if (file_exists(folder))
        return reject(error, "output_dir %s is a file; give a folder", folder);
    if (!folder_exists(folder))
        return true;
    return take(lock, folder, error) &&
           (!config->do_train || config->overwrite_output_dir || config->saves.resume ||
            folder_is_empty(folder) ||
            reject(error,
                   "output_dir %s is not empty; give another, or add --overwrite_output_dir, or "
                   "add --resume_from_checkpoint true to go on with the run that is there",
                   folder));
}

static bool remove_drafts(const char *folder, Error *error) {
    Names names;
    bool ok = folder_list(folder, &names, error);
    for (int i = 0; ok && i < names.count; i++) {
        const Path path = path_in(folder, names.items[i]->d_name);
        if (fnmatch("*.partial-+([0-9])", names.items[i]->d_name, FNM_EXTMATCH) == 0 &&
            unlink(path.text) != 0)
            ok = fail(error, "%s: cannot remove: %s", path.text, strerror(errno));
    }
    names_free(&names);
    return ok;
}

bool output_claim(OutputLock *lock, const Config *config, Error *error) {
    const char *folder = output_dir(config);
    if (!lock->locked && !(folder_create(folder, error) && output_check(lock, config, error)))
        return false;
    return remove_drafts(folder, error) && shelf_sweep(folder, error);
}

void output_release(OutputLock *lock) {
    if (lock->locked)
        (void)close(lock->descriptor); /* it was only read */
    lock->locked = false;
}
