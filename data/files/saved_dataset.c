#include "data/files/saved_dataset.h"

#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/json.h"

static const char STATE[] = "state.json", DICTIONARY[] = "dataset_dict.json";

bool is_saved_dataset(const char *folder) {
    return file_exists(path_in(folder, STATE).text) ||
           file_exists(path_in(folder, DICTIONARY).text);
}

static bool reject_dictionary(const char *folder, Error *error) {
    Json *dictionary = json_load(path_in(folder, DICTIONARY).text, JSON_STRICT, error);
    const Json *splits = json_get(dictionary, "splits");
    const bool has_splits = json_is(splits, JSON_ARRAY) && splits->length > 0;
    const char *first = has_splits ? json_text(splits->items) : NULL;
    input_error(error,
                "%s: the folder has a folder for each split; name one, such as %s/%.80s, or give "
                "the whole as dataset_name",
                folder, folder, first ? first : "train");
    json_free(dictionary);
    return false;
}

bool saved_dataset_list(const char *folder, char ***paths, Error *error) {
    const Path state_path = path_in(folder, STATE);
    if (!file_exists(state_path.text))
        return reject_dictionary(folder, error);
    Json *state = json_load(state_path.text, JSON_STRICT, error);
    if (!state)
        return false;
    const Json *files = json_get(state, "_data_files");
    bool ok = json_is(files, JSON_ARRAY) && files->length > 0;
    for (size_t i = 0; ok && i < files->length; i++) {
        const char *name = json_text(json_get(&files->items[i], "filename"));
        ok = name && !strchr(name, '/');
        if (ok)
            arrput(*paths, xformat("%s/%s", folder, name));
    }
    json_free(state);
    return ok ||
           input_error(error, "%s: \"_data_files\" must list one or more files in the same folder",
                       state_path.text);
}
