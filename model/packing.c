#include "model/packing.h"

#include <string.h>

#include "base/alloc.h"

static void add_sequence(const Model *model, const Example *sequence, BatchShape *shape) {
    int32_t rows = model->head->target_rows ? model->head->target_rows(model, sequence) : 0;
    shape->sequences++;
    shape->tokens += sequence->length;
    shape->longest = (int32_t)max64(shape->longest, sequence->length);
    shape->target_tokens += rows;
    shape->longest_target = (int32_t)max64(shape->longest_target, rows);
}

static double weighted_labels(const Model *model, const Example *example) {
    const HeadKind *head = model->head;
    const double count = (double)head->label_count(model, example);
    return count > 0 && head->label_weight ? count * head->label_weight(model, example) : count;
}

BatchShape batch_measure(const Model *model, const Example *examples, int32_t count) {
    BatchShape shape = {0};
    for (const Example *example = examples; example < examples + count; example++) {
        shape.labels += weighted_labels(model, example);
        if (!model->head->embeds_texts)
            add_sequence(model, example, &shape);
        for (int32_t i = 0; model->head->embeds_texts && i < example->text_count; i++) {
            const Example text = example_text(example, i);
            add_sequence(model, &text, &shape);
        }
    }
    return shape;
}

BatchShape batch_longest(const Model *model, int32_t examples, int32_t length,
                         int32_t target_length) {
    const Example longest = {.length = length, .target_length = target_length};
    BatchShape shape = {.labels = examples * weighted_labels(model, &longest)};
    add_sequence(model, &longest, &shape);
    shape.sequences = examples * (model->head->embeds_texts ? longest.text_count : 1);
    shape.tokens *= shape.sequences;
    shape.target_tokens *= shape.sequences;
    return shape;
}

/* The one description of the blob: its size, its view and its filling all come from here. */
static Batch carve(const Model *model, const BatchShape *shape, Arena *blob) {
    Batch batch = {.shape = *shape};
    batch.source = blob_tokens(blob, shape->sequences, shape->tokens, shape->longest);
    model->architecture.family->carve(model, blob, &batch);
    if (model->output_rows == ROWS_PICKED) {
        const int64_t count = model_rows(model, shape, ROWS_PICKED);
        batch.picked.rows = BLOB_ARRAY(blob, int32_t, count);
        batch.picked.keys = BLOB_ARRAY(blob, uint64_t, count);
        batch.picked.places = BLOB_ARRAY(blob, int32_t, shape->tokens);
    }
    model->head->carve(model, blob, &batch);
    return batch;
}

int64_t batch_bytes(const Model *model, const BatchShape *shape) {
    Arena blob = arena_dry();
    carve(model, shape, &blob);
    return blob.top;
}

Batch batch_view(const Model *model, const BatchShape *shape, const void *blob) {
    return carve(model, shape, &(Arena){.base = (void *)blob, .capacity = INT64_MAX});
}

static void pack_source(const Model *model, const Example *examples, const Batch *batch) {
    const Tokens *source = &batch->source;
    blob_writable(source->offsets)[0] = 0;
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        const Example *example = &examples[i];
        int32_t first = tokens_place(source, i, example->length, example->key);
        memcpy(blob_writable(source->words.ids) + first, example->ids,
               (size_t)example->length * sizeof(int32_t));
    }
    lookup_sort(source->words, source->rows, model->architecture.vocabulary);
}

/* Fills in what follows from the rows that the head has picked. */
static void pack_picked(const Model *model, const Batch *batch) {
    const PickedRows *picked = &batch->picked;
    for (int64_t row = 0; row < batch->source.rows; row++)
        blob_writable(picked->places)[row] = -1;
    for (int32_t place = 0; place < model_rows(model, &batch->shape, ROWS_PICKED); place++) {
        const int32_t row = picked->rows[place];
        ASSERT(row > (place > 0 ? picked->rows[place - 1] : -1) && row < batch->source.rows);
        blob_writable(picked->places)[row] = place;
        ((uint64_t *)picked->keys)[place] = batch->source.keys[row];
    }
}

/* The first `count` texts of some examples, for the caller to free. */
static Example *split_into_texts(const Example *examples, int32_t count) {
    Example *texts = NEW(Example, count);
    for (int32_t filled = 0; filled < count; examples++)
        for (int32_t i = 0; i < examples->text_count; i++)
            texts[filled++] = example_text(examples, i);
    return texts;
}

void batch_pack(const Model *model, const Example *examples, const BatchShape *shape, void *host) {
    ASSERT(shape->tokens <= INT32_MAX && shape->target_tokens <= INT32_MAX);
    Batch batch = batch_view(model, shape, host);
    Example *texts =
        model->head->embeds_texts ? split_into_texts(examples, shape->sequences) : NULL;
    const Example *sequences = texts ? texts : examples;
    pack_source(model, sequences, &batch);
    model->architecture.family->pack(model, sequences, &batch);
    model->head->pack(model, sequences, &batch);
    if (model->output_rows == ROWS_PICKED)
        pack_picked(model, &batch);
    free(texts);
}
