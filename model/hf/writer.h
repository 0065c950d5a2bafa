/* Writes a folder that Hugging Face's from_pretrained loads: config.json, and an fp32
 * model.safetensors that is streamed and never whole in memory.
 *
 *     ModelWriter *writer = model_writer_open(output_dir, folder, model, labels, error);
 *     for each span, for each of its tensors, in pieces of any size:
 *         model_writer_put(writer, values, count);
 *     model_writer_commit(writer, error);
 */
#pragma once

#include "model/hf/adapter/config_writer.h"
#include "model/hf/folder.h"
#include "model/model.h"

typedef struct ModelWriter ModelWriter;

/* Creates `path` if need be. The config keeps the keys of `original`. `labels` names the
 * architecture's label_count classes, or is NULL. NULL on error; commit or discard the result. */
ModelWriter *model_writer_open(const char *path, const ModelFolder *original, const Model *model,
                               const char *const *labels, Error *error);

/* The same for a folder that PEFT loads, which holds only the tensors of `spans`. They must have
 * the names that adapter_rename_tensor gives. */
ModelWriter *model_writer_open_adapter(const char *path, const ModelFolder *original,
                                       const Model *model, const char *const *labels,
                                       const Span *spans, int span_count, AdapterBase base,
                                       Error *error);

/* The next values, without the gaps between tensors. A failed write is reported by the commit. */
void model_writer_put(ModelWriter *writer, const float *values, int64_t count);

/* Both free the writer. Each file appears whole or not at all. */
MUST_CHECK bool model_writer_commit(ModelWriter *writer, Error *error);
void model_writer_discard(ModelWriter *writer);
