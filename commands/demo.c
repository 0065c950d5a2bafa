/* `./train demo`: configs/demo.json, from any working folder, wherever the program is installed. */
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"
#include "commands/commands.h"

static const char CONFIG[] = "configs/demo.json";

static bool train_from(const char *folder, int argc, char *const *argv, Error *error) {
    Path config = path_in(folder, CONFIG);
    Path train = path_in(folder, "demo/train.json"), validation = path_in(folder, "demo/dev.json");
    char *const first[] = {config.text, "--train_file", train.text, "--validation_file",
                           validation.text};
    char **words = NEW(char *, COUNT_OF(first) + argc);
    memcpy(words, first, sizeof first);
    memcpy(words + COUNT_OF(first), argv, (size_t)argc * sizeof *argv);
    const bool ok = command_train(COUNT_OF(first) + argc, words, error);
    free(words);
    return ok;
}

bool command_demo(int argc, char *const *argv, Error *error) {
    /* A checkout has the files beside its ./train. */
    const Path beside = path_parent(path_resolve("/proc/self/exe").text);
    const Path installed = path_in(path_parent(beside.text).text, "share/ballast");
    if (file_exists(path_in(beside.text, CONFIG).text))
        return train_from(beside.text, argc, argv, error);
    if (file_exists(path_in(installed.text, CONFIG).text))
        return train_from(installed.text, argc, argv, error);
    return input_error(error,
                       "%s is in neither %s nor %s; install Ballast with pip or make install",
                       CONFIG, beside.text, installed.text);
}
