#include "model/hf/adapter/config_writer.h"

#include <string.h>

#include "base/alloc.h"
#include "model/hf/adapter/adapter.h"
#include "model/tuning/patterns.h"

/* An embedding model is loaded as the bare body, whose modules have no prefix. */
static const char *peft_name(const Model *model, const char *name) {
    const char *prefix = model->architecture.family->names.body_prefix;
    const bool is_cut = model->head->embeds_texts && strncmp(name, prefix, strlen(prefix)) == 0;
    return is_cut ? name + strlen(prefix) : name;
}

void adapter_rename_tensor(const Model *model, Tensor *tensor) {
    char *name = xformat(ADAPTER_TENSOR_PREFIX "%s", peft_name(model, tensor->name));
    ASSERT(snprintf(tensor->name, sizeof tensor->name, "%s", name) < (int)sizeof tensor->name);
    free(name);
}

static void put_optional(JsonWriter *out, const char *key, const char *text) {
    if (text)
        json_put_string(out, key, text);
    else
        json_put_null(out, key);
}

static void put_names(JsonWriter *out, const char *key, const Model *model, const char *list) {
    json_begin_array(out, key);
    for (NamePattern name; patterns_next(&list, &name);)
        json_put_string(out, NULL, peft_name(model, name.text));
    json_end(out);
}

/* The short list serves only if PEFT would find the same layers from it. It would not know what is
 * frozen, and the bare body of an embedding model has a pooler that we do not. */
static void put_targets(JsonWriter *out, const Model *model) {
    const Tuning *tuning = &model->tuning;
    if (!lora_targets_all(&tuning->lora) && !patterns_have_wildcards(tuning->lora.targets) &&
        !tuning->freeze && !tuning->freezes_layers && !model->head->embeds_texts) {
        put_names(out, "target_modules", model, tuning->lora.targets);
        return;
    }
    json_begin_array(out, "target_modules");
    for (int i = 0; i < model->linear_count; i++)
        if (model->linears[i].is_adapted)
            json_put_string(out, NULL, peft_name(model, model->linears[i].name));
    json_end(out);
}

/* Where there is no task type, AutoPeftModel takes the class from this. */
static void put_auto_mapping(JsonWriter *out, const Model *model) {
    char *name = xformat("%s%s", model->architecture.family->class_stem, model->class_ending);
    json_begin_object(out, "auto_mapping");
    json_put_string(out, "base_model_class", name);
    json_put_string(out, "parent_library", "transformers");
    json_end(out);
    free(name);
}

void adapter_config_write(FILE *stream, const Model *model, AdapterBase base) {
    const LoraSettings *lora = &model->tuning.lora;
    const char *task_type = peft_task_type(model->class_ending);
    JsonWriter out = {.stream = stream, .indent = 2};
    json_begin_object(&out, NULL);
    json_put_string(&out, "peft_type", "LORA");
    put_optional(&out, "task_type", task_type);
    if (!task_type)
        put_auto_mapping(&out, model);
    put_optional(&out, "base_model_name_or_path", base.name);
    put_optional(&out, "revision", base.revision);
    json_put_int(&out, "r", lora->rank);
    json_put_double(&out, "lora_alpha", lora->alpha);
    json_put_double(&out, "lora_dropout", lora->dropout);
    json_put_bool(&out, "use_rslora", lora->is_rank_stabilized);
    json_put_string(&out, "bias", "none");
    json_put_bool(&out, "inference_mode", true);
    if (lora->modules_to_save)
        put_names(&out, "modules_to_save", model, lora->modules_to_save);
    else
        json_put_null(&out, "modules_to_save");
    put_targets(&out, model);
    json_end(&out);
}
