#include "model/hf/writer.h"

#include "base/alloc.h"
#include "base/folder.h"
#include "model/hf/config.h"

struct ModelWriter {
    Draft config;
    Draft generation_config; /* not opened for a model that has none */
    Draft adapter_config;    /* opened only for an adapter */
    SafetensorsWriter weights;
};

static bool draft_generation_config(Draft *draft, const char *folder, const Json *settings,
                                    Error *error) {
    if (!settings)
        return true;
    char *path = xformat("%s/" GENERATION_CONFIG_FILE, folder);
    const bool ok = draft_open(draft, path, error);
    if (ok)
        json_put_value(&(JsonWriter){.stream = draft->stream, .indent = 2}, NULL, settings);
    free(path);
    return ok;
}

static ModelWriter *open_files(const char *path, const ModelFolder *original, const char *config,
                               const char *weights, const Span *spans, int span_count,
                               Error *error) {
    ModelWriter *writer = NEW(ModelWriter, 1);
    if (folder_create(path, error) &&
        draft_open(&writer->config, path_in(path, config).text, error) &&
        draft_generation_config(&writer->generation_config, path, original->generation.file,
                                error) &&
        safetensors_begin(&writer->weights, path_in(path, weights).text, spans, span_count, error))
        return writer;
    model_writer_discard(writer);
    return NULL;
}

ModelWriter *model_writer_open(const char *path, const ModelFolder *original, const Model *model,
                               const char *const *labels, Error *error) {
    ModelWriter *writer = open_files(path, original, "config.json", "model.safetensors",
                                     model->spans, model->span_count, error);
    if (writer)
        hf_config_write(writer->config.stream, original->config, model, labels);
    return writer;
}

ModelWriter *model_writer_open_adapter(const char *path, const ModelFolder *original,
                                       const Model *model, const char *const *labels,
                                       const Span *spans, int span_count, AdapterBase base,
                                       Error *error) {
    ModelWriter *writer = open_files(path, original, ADAPTED_CONFIG_FILE, ADAPTER_WEIGHTS_FILE,
                                     spans, span_count, error);
    if (!writer)
        return NULL;
    if (!draft_open(&writer->adapter_config, path_in(path, ADAPTER_CONFIG_FILE).text, error)) {
        model_writer_discard(writer);
        return NULL;
    }
    adapter_config_write(writer->adapter_config.stream, model, base);
    JsonWriter out = {.stream = writer->config.stream, .indent = 2};
    json_begin_object(&out, NULL);
    hf_config_put(&out, original->config, model, labels);
    json_put_string(&out, FROZEN_WEIGHTS_KEY, base.frozen_checksum);
    json_end(&out);
    return writer;
}

void model_writer_put(ModelWriter *writer, const float *values, int64_t count) {
    safetensors_put(&writer->weights, values, count);
}

bool model_writer_commit(ModelWriter *writer, Error *error) {
    bool ok =
        safetensors_commit(&writer->weights, error) &&
        (!writer->generation_config.stream || draft_commit(&writer->generation_config, error)) &&
        draft_commit(&writer->config, error) &&
        (!writer->adapter_config.stream || draft_commit(&writer->adapter_config, error));
    model_writer_discard(writer);
    return ok;
}

void model_writer_discard(ModelWriter *writer) {
    draft_discard(&writer->weights.draft);
    draft_discard(&writer->generation_config);
    draft_discard(&writer->config);
    draft_discard(&writer->adapter_config);
    free(writer);
}
