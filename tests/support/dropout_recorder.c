#include "tests/support/dropout_recorder.h"

#include <string.h>

#include "base/alloc.h"
#include "base/containers.h"

static struct {
    const Backend *real;
    Backend recording;
    JsonWriter *out;
    uint32_t *sites; /* stb_ds: those seen so far */
    void *blob;
    Batch batch;         /* on the host, in `blob` */
    int64_t picked_rows; /* 0 if the head picks none */
} recorder;

/* Backward applies some masks again, with the same ops as forward. */
static bool is_new_site(uint32_t site) {
    for (ptrdiff_t i = 0; i < arrlen(recorder.sites); i++)
        if (recorder.sites[i] == site)
            return false;
    arrput(recorder.sites, site);
    return true;
}

static void record(Device *device, Dropout dropout, int64_t rows, int32_t heads, int64_t width) {
    if (dropout.rate == 0 || !is_new_site(dropout.site))
        return;
    uint64_t *keys = NEW(uint64_t, rows);
    char *keeps = NEW(char, width + 1);
    device_copy(device, STREAM_COMPUTE, keys, dropout.keys, rows * (int64_t)sizeof *keys);
    device_finish(device);
    dropout.keys = keys;
    if (rows > 0 && rows == recorder.picked_rows &&
        memcmp(keys, recorder.batch.picked.keys, (size_t)rows * sizeof *keys) == 0) {
        dropout.keys = recorder.batch.source.keys;
        rows = recorder.batch.source.rows;
    }

    json_begin_object(recorder.out, NULL);
    json_put_double(recorder.out, "rate", dropout.rate);
    json_put_int(recorder.out, "heads", heads);
    json_begin_array(recorder.out, "keeps");
    for (int64_t row = 0; row < rows; row++)
        for (uint32_t head = 0; head < max64(heads, 1); head++) {
            for (uint32_t column = 0; column < width; column++)
                keeps[column] = dropout_keeps(dropout_row(dropout, row, head),
                                              dropout_column(column), dropout_threshold(dropout))
                                    ? '1'
                                    : '0';
            json_put_string(recorder.out, NULL, keeps);
        }
    json_end(recorder.out);
    json_end(recorder.out);
    free(keeps);
    free(keys);
}

static void add_norm(Device *device, const AddNorm *op) {
    record(device, op->dropout, op->rows, 0, op->width);
    recorder.real->add_norm(device, op);
}

static void activation(Device *device, const Activation *op) {
    record(device, op->dropout, op->rows, 0, op->width);
    recorder.real->activation(device, op);
}

static void attention(Device *device, const Attention *op) {
    record(device, op->dropout, op->q_rows, op->heads, op->longest_k);
    recorder.real->attention(device, op);
}

static void adapter_matmuls(Device *device, const AdapterMatmuls *op) {
    for (int i = 0; i < op->adapters.count; i++)
        record(device, adapter_dropout(op->dropout, i), op->rows, 0, op->adapters.width);
    recorder.real->adapter_matmuls(device, op);
}

void dropout_recorder_start(Device *device, const Model *model, const Example *examples,
                            const BatchShape *shape, JsonWriter *out, const char *key) {
    recorder.blob = NEW(char, batch_bytes(model, shape));
    batch_pack(model, examples, shape, recorder.blob);
    recorder.batch = batch_view(model, shape, recorder.blob);
    recorder.picked_rows =
        model->output_rows == ROWS_PICKED ? model_rows(model, shape, ROWS_PICKED) : 0;
    recorder.real = device->backend;
    recorder.recording = *device->backend;
    recorder.recording.add_norm = add_norm;
    recorder.recording.activation = activation;
    recorder.recording.attention = attention;
    recorder.recording.adapter_matmuls = adapter_matmuls;
    recorder.out = out;
    device->backend = &recorder.recording;
    json_begin_array(out, key);
}

void dropout_recorder_stop(Device *device) {
    json_end(recorder.out);
    device->backend = recorder.real;
    arrfree(recorder.sites);
    free(recorder.blob);
}
