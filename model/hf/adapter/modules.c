#include "model/hf/adapter/modules.h"

#include <string.h>

#include "base/alloc.h"
#include "model/hf/names.h"
#include "model/tuning/patterns.h"

/* The heads that PEFT trains whole for its task types, whether or not a model has them. */
static const char USUAL_HEADS[] = "classifier,score,pre_classifier,qa_outputs";

static bool has_module(const Model *model, const char *name) {
    for (const Span *span = model->spans; span < model->spans + model->span_count; span++)
        for (int t = 0; t < span->tensor_count; t++)
            if (patterns_found_in(name, module_of(span->tensors[t].name).text))
                return true;
    return false;
}

/* PEFT trains a copy of a module, which would part a shared word table from its other uses. */
static bool covers_tied_table(const Model *model, const char *name) {
    const TensorNames *names = &model->architecture.family->names;
    if (model->tied_span == NO_SPAN)
        return false;
    for (const Respelling *other = names->respellings; other->ours; other++)
        if (strcmp(module_of(other->ours).text, names->words) == 0 &&
            patterns_found_in(name, module_of(other->stored).text))
            return true;
    return patterns_found_in(name, names->words) ||
           (model->architecture.tied_output && patterns_found_in(name, names->output));
}

/* sentence-transformers keeps its own modules outside the model that PEFT adapts. */
static bool covers_sentence_module(const Model *model, const char *name) {
    for (int i = 0; i < model->linear_count; i++)
        if (model->head->embeds_texts && model->linears[i].unit == model->unit_count - 1 &&
            patterns_found_in(name, model->linears[i].name))
            return true;
    return false;
}

static bool add_asked_modules(const ModelFolder *folder, const Model *plain, const char *asked,
                              char **saved, Error *error) {
    for (NamePattern pattern; patterns_next(&asked, &pattern);) {
        const char *name = pattern.text;
        if (patterns_have_wildcards(name))
            return input_error(error, "%s: PEFT takes no wildcards here; name each module", name);
        if (covers_tied_table(plain, name))
            return input_error(error,
                               "%s holds the word table, which this model ties to other layers, "
                               "and which cannot train beside adapters",
                               name);
        if (covers_sentence_module(plain, name))
            return input_error(error, "%s is a Dense module, which cannot train beside adapters",
                               name);
        if (has_module(plain, name))
            patterns_add(saved, name);
        else if (!folder->adapter && !patterns_end(USUAL_HEADS, name))
            return input_error(error, "the model has no module %s", name);
    }
    return true;
}

/* A head that starts random is useless frozen, and could not be had again from the base model. */
static void add_new_heads(const ModelFolder *folder, const Model *plain, char **saved) {
    const int head_span = model_head_unit(plain)->trainable_span;
    if (head_span == NO_SPAN || plain->head->embeds_texts)
        return;
    const char *usual = USUAL_HEADS;
    for (NamePattern name; patterns_next(&usual, &name);)
        if (has_module(plain, name.text))
            patterns_add(saved, name.text);
    const Span *span = &plain->spans[head_span];
    for (int t = 0; folder->weights && t < span->tensor_count; t++) {
        const char *name = span->tensors[t].name;
        const NamePattern module = module_of(name);
        if (!hf_find_tensor(folder->weights, &folder->architecture, name) &&
            !patterns_found_in(*saved, module.text) && !covers_tied_table(plain, module.text))
            patterns_add(saved, module.text);
    }
}

/* An adapter that was trained for another task may be on a head that this model lacks, such as
 * BERT's pooler. That one is left out, and any other that cannot be applied is an error. */
static bool take_adapter_targets(const AdapterFolder *adapter, const Model *plain,
                                 LoraModules *modules, Error *error) {
    const TensorNames *names = &plain->architecture.family->names;
    const char *rest = adapter->lora.targets;
    for (NamePattern target; patterns_next(&rest, &target);) {
        const LinearLayer *linear = model_find_linear(plain, target.text);
        if (patterns_found_in(modules->modules_to_save, linear ? linear->name : target.text) ||
            patterns_end(target.text, names->output))
            return input_error(error,
                               "%s: an adapter on the head's %s is not supported; merge it into "
                               "its model with PEFT's merge_and_unload",
                               adapter->weights->path, target.text);
        if (linear)
            patterns_add(&modules->targets, target.text);
        else if (patterns_found_in("[0-9]*", target.text))
            return input_error(error,
                               "%s adapts %s, which the base model lacks; give the adapter's own "
                               "base as base_model_name_or_path",
                               adapter->weights->path, target.text);
    }
    return modules->targets ||
           input_error(error, "%s adapts no layer of this task's model", adapter->weights->path);
}

bool lora_modules_settle(const ModelFolder *folder, const Model *plain, const LoraSettings *asked,
                         LoraModules *modules, Error *error) {
    const AdapterFolder *adapter = folder->adapter;
    *modules = (LoraModules){0};
    if (!add_asked_modules(folder, plain, asked->modules_to_save, &modules->modules_to_save, error))
        return adapter ? error_within(error, "%s/" ADAPTER_CONFIG_FILE ": modules_to_save",
                                      adapter->path)
                       : error_within(error, "lora_modules_to_save");
    add_new_heads(folder, plain, &modules->modules_to_save);
    if (adapter)
        return take_adapter_targets(adapter, plain, modules, error);
    const char *usual = plain->architecture.family->lora_targets;
    modules->targets = xstrdup(asked->targets ? asked->targets : usual ? usual : ALL_LINEAR);
    return true;
}

void lora_modules_free(LoraModules *modules) {
    free(modules->targets);
    free(modules->modules_to_save);
}
