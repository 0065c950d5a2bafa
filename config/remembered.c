#include "config/remembered.h"

#include "config/entries.h"
#include "config/writer.h"

void config_put_remembered(const Config *config, JsonWriter *out) {
    const Config unset = {0};
    KeyName *names = key_names_of_fields();
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        const ConfigKey *key = name->key;
        if (!key->remembered)
            continue;
        const ConfigEntry *entry =
            entry_for_field(config, bytes_after(config, (int64_t)key->offset));
        if (entry ? !entry->noted
                  : strcmp(key_value_text(key, config).text, key_value_text(key, &unset).text) != 0)
            config_put_field(config, name->name, out);
    }
    arrfree(names);
}

bool config_take_remembered(Config *config, const Json *settings, const char *path, Error *error) {
    JSON_EACH(value, settings) {
        const ConfigKey *key = key_names_find(config->entries->names, value->key);
        if (!key || !key->remembered)
            return input_error(error,
                               "%s:%d: \"%.100s\" is no setting that a model remembers; remove it, "
                               "or update the program",
                               path, value->line, value->key);
        if (config_is_given(config, bytes_after(config, (int64_t)key->offset)))
            continue;
        const ConfigEntry entry = {.name = xstrdup(value->key),
                                   .key = key,
                                   .offset = key->offset,
                                   .value = *value,
                                   .place = xformat("%s:%d", path, value->line),
                                   .label = xformat("%s (%s:%d)", value->key, path, value->line),
                                   .stands = true,
                                   .noted = true}; /* The user did not give it, so gets no note. */
        arrput(config->entries->list, entry);
        if (!entry_store(&entry, config, error))
            return false;
    }
    if (config_is_given(config, &config->data.doc_stride) && config->data.doc_stride == 0)
        config->data.doc_stride = DOC_STRIDE_NONE;
    return true;
}
