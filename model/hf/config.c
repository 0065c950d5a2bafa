#include "model/hf/config.h"

#include <string.h>

#include "base/alloc.h"
#include "model/families.h"
#include "model/hf/adapter/adapter.h"

static void refuse_missing_features(ConfigReader *r) {
    static const char *const FLAGS[] = {"is_decoder", "add_cross_attention"};
    static const char *const OBJECTS[] = {"pruned_heads", "quantization_config"};
    for (int i = 0; i < COUNT_OF(FLAGS); i++)
        if (hf_bool(r, FLAGS[i], false))
            hf_refuse(r, FLAGS[i], "is not supported; use the plain model");
    for (int i = 0; i < COUNT_OF(OBJECTS); i++) {
        const Json *value = hf_value(r, OBJECTS[i]);
        if (json_is(value, JSON_OBJECT) && value->length > 0)
            hf_refuse(r, OBJECTS[i], "is not supported; use the plain model");
    }
}

/* "bert, t5 and mt5". The caller frees it. */
static char *list_families(void) {
    char *list = xstrdup(family_name(FAMILIES[0]));
    for (int i = 1; i < FAMILY_COUNT; i++) {
        char *longer = xformat("%s%s%s", list, i + 1 < FAMILY_COUNT ? ", " : " and ",
                               family_name(FAMILIES[i]));
        free(list);
        list = longer;
    }
    return list;
}

static const Family *find_family(const Json *config, const char *path, Error *error) {
    const Json *type = json_get(config, "model_type");
    const char *name = type ? json_text(type) : NULL;
    for (int i = 0; i < FAMILY_COUNT; i++) {
        const Family *family = FAMILIES[i];
        if (name && strcmp(name, family->model_type) == 0)
            return family;
        if (!type && family->owns_untyped_config && family->owns_untyped_config(config))
            return family;
    }
    char *known = list_families();
    if (name)
        input_error(error, "%s:%d: model_type \"%.100s\" is not supported. Ballast trains %s", path,
                    type->line, name, known);
    else
        input_error(error, "%s: no model_type; add one. Ballast trains %s", path, known);
    free(known);
    return NULL;
}

bool architecture_read(const Json *config, const char *path, Architecture *architecture,
                       Error *error) {
    ConfigReader reader = {.config = config, .path = path, .error = error};
    const Family *family = find_family(config, path, error);
    *architecture = (Architecture){.family = family};
    if (!family)
        return false;
    architecture->traits = family->traits;
    architecture->head = family->head;
    refuse_missing_features(&reader);
    family->read_config(&reader, architecture);
    return !reader.failed;
}

static void write_label_map(JsonWriter *out, int32_t count, const char *const *labels, bool by_id) {
    json_begin_object(out, by_id ? "id2label" : "label2id");
    for (int32_t id = 0; id < count; id++) {
        char number[16], unnamed[32];
        (void)snprintf(number, sizeof number, "%d", id);
        (void)snprintf(unnamed, sizeof unnamed, "LABEL_%d", id);
        const char *name = labels ? labels[id] : unnamed;
        if (by_id)
            json_put_string(out, number, name);
        else
            json_put_int(out, name, id);
    }
    json_end(out);
}

void hf_config_put_labels(JsonWriter *out, int32_t count, const char *const *labels) {
    write_label_map(out, count, labels, true);
    write_label_map(out, count, labels, false);
}

static bool is_listed(const char *const *list, const char *key) {
    for (; list && *list; list++)
        if (strcmp(key, *list) == 0)
            return true;
    return false;
}

/* These describe the original's head or storage, and not the body that we kept. */
static const char *const REPLACED_KEYS[] = {"architectures",
                                            "dtype",
                                            "torch_dtype",
                                            "id2label",
                                            "label2id",
                                            "num_labels",
                                            "_num_labels",
                                            "problem_type",
                                            "tie_word_embeddings",
                                            FROZEN_WEIGHTS_KEY,
                                            NULL};

void hf_config_put(JsonWriter *out, const Json *original, const Model *model,
                   const char *const *labels) {
    const Architecture *a = &model->architecture;
    char *class_name = xformat("%s%s", a->family->class_stem, model->class_ending);
    json_begin_array(out, "architectures");
    json_put_string(out, NULL, class_name);
    json_end(out);
    free(class_name);

    JSON_EACH(item, original) {
        if (strcmp(item->key, "vocab_size") == 0) /* added tokens may have raised it */
            json_put_int(out, item->key, a->vocabulary);
        else if (!is_listed(REPLACED_KEYS, item->key) &&
                 !is_listed(a->family->written_keys, item->key))
            json_put_value(out, item->key, item);
    }

    if (!json_get(original, "vocab_size"))
        json_put_int(out, "vocab_size", a->vocabulary);
    if (!json_get(original, "model_type"))
        json_put_string(out, "model_type", family_name(a->family));
    json_put_string(out, "dtype", "float32");
    json_put_string(out, "torch_dtype", "float32"); /* its name before transformers 4.56 */
    json_put_bool(out, "tie_word_embeddings", a->tied_output);
    if (a->family->write_config)
        a->family->write_config(out, a);
    if (model->head->write_config)
        model->head->write_config(out, model, labels);
}

void hf_config_write(FILE *stream, const Json *original, const Model *model,
                     const char *const *labels) {
    JsonWriter out = {.stream = stream, .indent = 2};
    json_begin_object(&out, NULL);
    hf_config_put(&out, original, model, labels);
    json_end(&out);
}
