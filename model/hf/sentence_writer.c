#include "model/hf/sentence_writer.h"

#include <string.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "base/json_writer.h"

#define CLASS(name) "sentence_transformers.models." name

typedef struct {
    Draft draft;
    JsonWriter out;
} JsonDraft;

static bool json_draft_open(JsonDraft *file, const char *folder, const char *name, Error *error) {
    if (!draft_open(&file->draft, path_in(folder, name).text, error))
        return false;
    file->out = (JsonWriter){.stream = file->draft.stream, .indent = 2};
    return true;
}

/* Ends the outermost value, and commits the file. */
static bool json_draft_commit(JsonDraft *file, Error *error) {
    json_end(&file->out);
    return draft_commit(&file->draft, error);
}

static void put_module(JsonWriter *out, int index, const char *path, const char *type) {
    char name[16];
    (void)snprintf(name, sizeof name, "%d", index);
    json_begin_object(out, NULL);
    json_put_int(out, "idx", index);
    json_put_string(out, "name", name);
    json_put_string(out, "path", path);
    json_put_string(out, "type", type);
    json_end(out);
}

/* ---- Copies of the original modules ---- */

static bool copy_if_present(const char *from, const char *to, const char *name, Error *error) {
    const Path source = path_in(from, name);
    return !file_exists(source.text) || file_copy(source.text, path_in(to, name).text, error);
}

static bool copy_module(const char *from, const char *to, Error *error) {
    Names names;
    bool ok =
        folder_list(from, &names, error) && (names.count == 0 || folder_create_plain(to, error));
    for (int i = 0; ok && i < names.count; i++)
        ok = copy_if_present(from, to, names.items[i]->d_name, error);
    ok = ok && (names.count == 0 || folder_sync(to, error));
    names_free(&names);
    return ok;
}

static bool copy_modules(const char *folder, const SentenceModules *original, Error *error) {
    const Json *items = original->list->items;
    const int count = (int)original->list->length;
    for (int i = 1; i < count; i++) {
        const char *name = json_text(json_get(&items[i], "path"));
        if (!copy_module(path_in(original->path, name).text, path_in(folder, name).text, error))
            return false;
    }
    JsonDraft list;
    if (!copy_if_present(original->encoder_path, folder, ENCODER_SETTINGS_FILE, error) ||
        !copy_if_present(original->path, folder, SENTENCE_SETTINGS_FILE, error) ||
        !json_draft_open(&list, folder, MODULES_FILE, error))
        return false;
    json_begin_array(&list.out, NULL);
    for (int i = 0; i < count; i++)
        put_module(&list.out, i, i > 0 ? json_text(json_get(&items[i], "path")) : "",
                   json_text(json_get(&items[i], "type")));
    return json_draft_commit(&list, error);
}

/* ---- An embedding model's own modules ---- */

static bool write_pooling(const char *folder, const Architecture *a, Error *error) {
    const Path path = path_in(folder, "1_Pooling");
    JsonDraft config;
    if (!folder_create_plain(path.text, error) ||
        !json_draft_open(&config, path.text, "config.json", error))
        return false;
    json_begin_object(&config.out, NULL);
    json_put_int(&config.out, "word_embedding_dimension", a->width);
    json_put_bool(&config.out, "pooling_mode_cls_token", a->embedding.pools_cls);
    json_put_bool(&config.out, "pooling_mode_mean_tokens", !a->embedding.pools_cls);
    if (a->embedding.skips_prompt) /* the earliest versions do not know this key */
        json_put_bool(&config.out, "include_prompt", false);
    return json_draft_commit(&config, error) && folder_sync(path.text, error);
}

/* The weights are in the model's own file, from which a checkpoint is resumed. An adapter has no
 * such file and leaves these modules frozen, so `frozen` then gives the originals. */
static bool put_tensor(SafetensorsWriter *writer, const Safetensors *saved,
                       const SentenceModules *frozen, const char *module, const Tensor *tensor,
                       Error *error) {
    char *name = xformat("%s.%s", module, tensor->name);
    const StoredTensor *stored = frozen ? NULL : safetensors_find(saved, name);
    if (frozen)
        sentence_modules_find(frozen, name, &stored);
    free(name);
    ASSERT(stored);
    float *values = NEW(float, stored->count);
    const bool ok = safetensors_read(stored, 0, stored->count, values, error);
    safetensors_put(writer, values, stored->count);
    free(values);
    return ok;
}

static bool write_dense_weights(const char *folder, const char *name, int64_t in,
                                const DenseModule *module, const SentenceModules *frozen,
                                Error *error) {
    Tensor tensors[] = {
        {.name = "linear.weight", .rows = module->out, .columns = in},
        {.name = "linear.bias", .rows = 1, .columns = module->out, .vector = true},
    };
    const Span span = {.tensors = tensors, .tensor_count = 1 + module->has_bias};
    const Path path = path_in(path_in(folder, name).text, "model.safetensors");
    Safetensors *saved =
        frozen ? NULL : safetensors_open(path_in(folder, "model.safetensors").text, error);
    SafetensorsWriter writer = {0};
    bool ok = (frozen || saved) && safetensors_begin(&writer, path.text, &span, 1, error);
    for (int i = 0; ok && i < span.tensor_count; i++)
        ok = put_tensor(&writer, saved, frozen, name, &tensors[i], error);
    ok = ok && safetensors_commit(&writer, error);
    draft_discard(&writer.draft);
    safetensors_close(saved);
    return ok;
}

static bool write_dense(const char *folder, const Architecture *a, int index,
                        const SentenceModules *frozen, Error *error) {
    const DenseModule *module = &a->embedding.dense[index];
    const int64_t in = width_after_dense(&a->embedding, a->width, index);
    const Path path = path_in(folder, dense_module_name(index));
    JsonDraft config;
    if (!folder_create_plain(path.text, error) ||
        !write_dense_weights(folder, dense_module_name(index), in, module, frozen, error) ||
        !json_draft_open(&config, path.text, "config.json", error))
        return false;
    json_begin_object(&config.out, NULL);
    json_put_int(&config.out, "in_features", in);
    json_put_int(&config.out, "out_features", module->out);
    json_put_bool(&config.out, "bias", module->has_bias);
    json_put_string(&config.out, "activation_function", dense_activation_class(module));
    return json_draft_commit(&config, error) && folder_sync(path.text, error);
}

static bool write_encoder_settings(const char *folder, const EmbeddingSettings *embedding,
                                   const SentenceModules *original, Error *error) {
    JsonDraft file;
    if (!json_draft_open(&file, folder, ENCODER_SETTINGS_FILE, error))
        return false;
    json_begin_object(&file.out, NULL);
    json_put_int(&file.out, "max_seq_length", embedding->max_seq_length);
    json_put_bool(&file.out, "do_lower_case", original && original->lowers_case);
    return json_draft_commit(&file, error);
}

/* The prompts that the run used take the names that encode_query and encode_document look for. Any
 * others of the original are kept. */
static bool write_settings(const char *folder, const EmbeddingSettings *embedding,
                           const SentenceModules *original, Error *error) {
    const char *fallback = embedding->default_prompt ? embedding->default_prompt : "";
    const char *const names[] = {"query", "document", "default"};
    const char *const prompts[] = {
        embedding->query_prompt ? embedding->query_prompt : fallback,
        embedding->document_prompt ? embedding->document_prompt : fallback, fallback};
    const Json *earlier = json_get(original ? original->settings : NULL, "prompts");
    JsonDraft file;
    if (!json_draft_open(&file, folder, SENTENCE_SETTINGS_FILE, error))
        return false;
    json_begin_object(&file.out, NULL);
    json_put_string(&file.out, "model_type", "SentenceTransformer");
    json_begin_object(&file.out, "__version__");
    json_end(&file.out);
    json_begin_object(&file.out, "prompts");
    for (int i = 0; i < (*fallback ? 3 : 2); i++)
        json_put_string(&file.out, names[i], prompts[i]);
    for (size_t i = 0; json_is(earlier, JSON_OBJECT) && i < earlier->length; i++) {
        const char *name = earlier->items[i].key;
        if (strcmp(name, names[0]) != 0 && strcmp(name, names[1]) != 0 &&
            strcmp(name, names[2]) != 0)
            json_put_value(&file.out, name, &earlier->items[i]);
    }
    json_end(&file.out);
    if (*fallback)
        json_put_string(&file.out, "default_prompt_name", names[2]);
    json_put_string(&file.out, "similarity_fn_name", "cosine");
    return json_draft_commit(&file, error);
}

static bool write_list(const char *folder, const EmbeddingSettings *embedding, Error *error) {
    JsonDraft list;
    if (!json_draft_open(&list, folder, MODULES_FILE, error))
        return false;
    int index = 0;
    json_begin_array(&list.out, NULL);
    put_module(&list.out, index++, "", CLASS("Transformer"));
    put_module(&list.out, index++, "1_Pooling", CLASS("Pooling"));
    for (int i = 0; i < embedding->dense_count; i++)
        put_module(&list.out, index++, dense_module_name(i), CLASS("Dense"));
    char normalize[32];
    (void)snprintf(normalize, sizeof normalize, "%d_Normalize", index);
    if (embedding->normalizes)
        put_module(&list.out, index, normalize, CLASS("Normalize"));
    return json_draft_commit(&list, error);
}

bool sentence_modules_save(const char *folder, const Model *model, const SentenceModules *original,
                           Error *error) {
    const Architecture *a = &model->architecture;
    if (!model->head->embeds_texts)
        return !sentence_modules_follow(original) || copy_modules(folder, original, error);
    bool ok = write_pooling(folder, a, error);
    for (int i = 0; ok && i < a->embedding.dense_count; i++)
        ok = write_dense(folder, a, i, model_has_lora(model) ? original : NULL, error);
    return ok && write_encoder_settings(folder, &a->embedding, original, error) &&
           write_settings(folder, &a->embedding, original, error) &&
           write_list(folder, &a->embedding, error);
}
