#include "model/hf/names.h"

#include <string.h>

#include "model/hf/adapter/adapter.h"

typedef struct {
    char text[sizeof((Tensor *)0)->name + 64];
} TensorName;

static TensorName weight_of(const char *module) {
    TensorName name;
    (void)snprintf(name.text, sizeof name.text, "%s.weight", module);
    return name;
}

static bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && strcmp(text + length - tail, ending) == 0;
}

/* Weight files, and what every name in them starts with. */
typedef struct {
    const Safetensors *files;
    const char *prefix;
} Store;

static const StoredTensor *find_exactly(Store store, const char *name) {
    TensorName full;
    (void)snprintf(full.text, sizeof full.text, "%s%s", store.prefix, name);
    return safetensors_find(store.files, full.text);
}

static const StoredTensor *find_in_body(Store store, const TensorNames *names, const char *name) {
    const size_t prefix = strlen(names->body_prefix);
    const StoredTensor *found = find_exactly(store, name);
    if (!found && strncmp(name, names->body_prefix, prefix) == 0)
        found = find_exactly(store, name + prefix);
    return found;
}

static const StoredTensor *find_respelt(Store store, const TensorNames *names, const char *name) {
    const StoredTensor *found = find_in_body(store, names, name);
    for (const Respelling *r = names->respellings; !found && r->ours; r++) {
        if (!ends_with(name, r->ours))
            continue;
        TensorName other;
        const int stem = (int)(strlen(name) - strlen(r->ours));
        (void)snprintf(other.text, sizeof other.text, "%.*s%s", stem, name, r->stored);
        found = find_in_body(store, names, other.text);
    }
    return found;
}

const StoredTensor *hf_find_weight(const Safetensors *files, const Family *family,
                                   const char *module) {
    return find_respelt((Store){files, ""}, &family->names, weight_of(module).text);
}

const StoredTensor *hf_find_tensor(const Safetensors *files, const Architecture *architecture,
                                   const char *name) {
    const Family *family = architecture->family;
    const StoredTensor *found = find_respelt((Store){files, ""}, &family->names, name);
    if (!found && architecture->tied_output &&
        strcmp(name, weight_of(family->names.words).text) == 0)
        found = hf_find_weight(files, family, family->names.output);
    return found;
}

const StoredTensor *hf_find_in_adapter(const Safetensors *files, const Family *family,
                                       const char *name) {
    return files ? find_respelt((Store){files, ADAPTER_TENSOR_PREFIX}, &family->names, name) : NULL;
}

bool hf_tensor_is_redundant(const Model *model, const char *name) {
    const TensorNames *names = &model->architecture.family->names;
    for (const char *const *ending = names->ignored; *ending; ending++)
        if (ends_with(name, *ending))
            return true;
    const size_t module = strlen(names->output);
    return model->tied_span != NO_SPAN && strncmp(name, names->output, module) == 0 &&
           name[module] == '.';
}
