#include "model/batch.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "model/model.h"

static bool has_decoder(const Model *model) {
    return is_encoder_decoder(&model->architecture);
}

/* The decoder is fed its start token even when there is nothing to predict. */
static int32_t target_rows(const Model *model, int32_t target_length) {
    if (has_decoder(model))
        return (int32_t)max64(target_length, 1);
    return model->task == TASK_MLM ? target_length : 0;
}

static int64_t label_count(const Model *model, const Example *example) {
    if (has_decoder(model) || model->task == TASK_MLM)
        return example->target_length;
    return model->task == TASK_QA || model->architecture.regression || example->label >= 0;
}

BatchShape batch_measure(const Model *model, const Example *examples, int32_t count) {
    BatchShape shape = {.sequences = count};
    for (const Example *example = examples; example < examples + count; example++) {
        int32_t rows = target_rows(model, example->target_length);
        shape.tokens += example->length;
        shape.longest = (int32_t)max64(shape.longest, example->length);
        shape.target_tokens += rows;
        shape.longest_target = (int32_t)max64(shape.longest_target, rows);
        shape.labels += label_count(model, example);
    }
    return shape;
}

BatchShape batch_longest(const Model *model, int32_t sequences, int32_t length,
                         int32_t target_length) {
    Example longest = {.length = length, .target_length = target_length};
    BatchShape shape = batch_measure(model, &longest, 1);
    shape.sequences = sequences;
    shape.tokens *= sequences;
    shape.target_tokens *= sequences;
    shape.labels *= sequences;
    return shape;
}

#define CARVE(blob, type, count) ((type *)arena_push(blob, (count) * (int64_t)sizeof(type)))

static Lookup carve_lookup(Arena *blob, int64_t rows) {
    const int32_t *ids = CARVE(blob, int32_t, rows);
    return (Lookup){ids, CARVE(blob, int32_t, rows)};
}

static Tokens carve_tokens(Arena *blob, int32_t sequences, int64_t rows, int32_t longest) {
    Tokens tokens = {.rows = rows, .longest = longest};
    tokens.offsets = CARVE(blob, int32_t, sequences + 1);
    tokens.words = carve_lookup(blob, rows);
    tokens.keys = CARVE(blob, uint64_t, rows);
    return tokens;
}

/* The one description of the blob: its size, its view and its filling all come from here. */
static Batch carve(const Model *model, const BatchShape *shape, Arena *blob) {
    int32_t sequences = shape->sequences;
    Batch batch = {.shape = *shape};
    batch.source = carve_tokens(blob, sequences, shape->tokens, shape->longest);

    if (has_decoder(model)) {
        batch.source.buckets = carve_lookup(blob, distance_count(shape->longest));
        batch.target = carve_tokens(blob, sequences, shape->target_tokens, shape->longest_target);
        batch.target.buckets = carve_lookup(blob, distance_count(shape->longest_target));
        batch.labels = CARVE(blob, int32_t, shape->target_tokens);
        return batch;
    }

    batch.positions = carve_lookup(blob, shape->tokens);
    if (model->architecture.token_types > 0)
        batch.types = carve_lookup(blob, shape->tokens);
    if (model->task == TASK_QA) {
        batch.labels = CARVE(blob, int32_t, 2 * (int64_t)sequences);
    } else if (model->task == TASK_MLM) {
        batch.picked = carve_lookup(blob, shape->target_tokens);
        batch.labels = CARVE(blob, int32_t, shape->target_tokens);
    } else {
        batch.picked = carve_lookup(blob, sequences);
        batch.head_keys = CARVE(blob, uint64_t, sequences);
        batch.labels = CARVE(blob, int32_t, sequences);
        batch.values = CARVE(blob, float, sequences);
    }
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

/* Packing writes through a view of the host's blob, whose pointers are const for the units' sake.
 */
static int32_t *writable(const int32_t *array) {
    return (int32_t *)array;
}

/* Fills the order from the ids, by a counting sort, which is stable. */
static void sort_lookup(Lookup lookup, int64_t rows, int64_t id_limit) {
    int32_t *starts = NEW(int32_t, id_limit + 1);
    for (int64_t row = 0; row < rows; row++) {
        ASSERT(lookup.ids[row] >= 0 && lookup.ids[row] < id_limit);
        starts[lookup.ids[row] + 1]++;
    }
    for (int64_t id = 1; id < id_limit; id++)
        starts[id] += starts[id - 1];
    for (int32_t row = 0; row < rows; row++)
        writable(lookup.order)[starts[lookup.ids[row]]++] = row;
    free(starts);
}

/* Gives a sequence its rows and their dropout keys, and returns the first. */
static int32_t place_sequence(const Tokens *tokens, int32_t sequence, int32_t length,
                              uint64_t key) {
    int32_t first = tokens->offsets[sequence];
    uint64_t *keys = (uint64_t *)tokens->keys + first;
    writable(tokens->offsets)[sequence + 1] = first + length;
    for (int32_t position = 0; position < length; position++)
        keys[position] = random_at(key, (uint64_t)position);
    return first;
}

static void pack_source(const Model *model, const Example *examples, const Batch *batch) {
    const Tokens *source = &batch->source;
    writable(source->offsets)[0] = 0;
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        const Example *example = &examples[i];
        int32_t first = place_sequence(source, i, example->length, example->key);
        memcpy(writable(source->words.ids) + first, example->ids,
               (size_t)example->length * sizeof(int32_t));
    }
    sort_lookup(source->words, source->rows, model->architecture.vocabulary);
}

static void pack_positions(const Architecture *a, const Example *examples, const Batch *batch) {
    int32_t *positions = writable(batch->positions.ids), *types = writable(batch->types.ids);
    int64_t rows = 0;
    for (const Example *example = examples; example < examples + batch->shape.sequences;
         example++) {
        int32_t next = a->first_position;
        for (int32_t i = 0; i < example->length; i++, rows++) {
            /* RoBERTa does not count a padding token, even in the middle of a text. */
            bool skipped = a->first_position > 0 && example->ids[i] == a->pad_id;
            positions[rows] = skipped ? a->pad_id : next++;
            if (types)
                types[rows] = example->types ? example->types[i] : 0;
        }
    }
    sort_lookup(batch->positions, rows, a->first_position + a->max_length);
    if (types)
        sort_lookup(batch->types, rows, a->token_types);
}

static void pack_spans(const Example *examples, const Batch *batch) {
    int32_t *spans = writable(batch->labels);
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        *spans++ = examples[i].start;
        *spans++ = examples[i].end;
    }
}

static void pack_masked(const Example *examples, const Batch *batch) {
    int64_t rows = 0;
    for (int32_t i = 0; i < batch->shape.sequences; i++)
        for (int32_t t = 0; t < examples[i].target_length; t++, rows++) {
            writable(batch->picked.ids)[rows] = batch->source.offsets[i] + examples[i].masked[t];
            writable(batch->labels)[rows] = examples[i].targets[t];
        }
    sort_lookup(batch->picked, rows, batch->source.rows);
}

static void pack_classes(const Example *examples, const Batch *batch) {
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        writable(batch->picked.ids)[i] = batch->source.offsets[i];
        writable(batch->picked.order)[i] = i;
        writable(batch->labels)[i] = examples[i].label;
        ((float *)batch->values)[i] = examples[i].value;
        ((uint64_t *)batch->head_keys)[i] = examples[i].key;
    }
}

/* Near distances have a bucket each, and far ones share buckets that widen geometrically. The
 * arithmetic is fp32 in PyTorch's order, as distances such as 32 fall right on a boundary. */
static int32_t bucket(int32_t distance, int32_t buckets, int32_t max_distance) {
    int32_t exact = buckets / 2;
    if (distance < exact)
        return distance;
    float share = logf((float)distance / (float)exact) / (float)log((double)max_distance / exact);
    return (int32_t)min64(exact + (int64_t)(share * (float)(buckets - exact)), buckets - 1);
}

void batch_buckets(const Architecture *architecture, bool causal, int32_t longest, int32_t *ids) {
    int32_t each_way = causal ? architecture->buckets : architecture->buckets / 2;
    for (int32_t distance = 1 - longest; distance < longest; distance++) {
        int32_t id = bucket(abs(distance), each_way, architecture->max_distance);
        if (distance > 0)
            id = causal ? 0 : each_way + id;
        *ids++ = id;
    }
}

static void pack_buckets(const Architecture *a, const Tokens *tokens, bool causal) {
    batch_buckets(a, causal, tokens->longest, writable(tokens->buckets.ids));
    sort_lookup(tokens->buckets, distance_count(tokens->longest), a->buckets);
}

/* The decoder reads the target shifted one place to the right. */
static void pack_target(const Model *model, const Example *examples, const Batch *batch) {
    const Tokens *target = &batch->target;
    writable(target->offsets)[0] = 0;
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        const Example *example = &examples[i];
        int32_t rows = target_rows(model, example->target_length);
        int32_t first = place_sequence(target, i, rows, example->key);
        int32_t *ids = writable(target->words.ids) + first,
                *labels = writable(batch->labels) + first;
        for (int32_t t = 0; t < rows; t++) {
            ids[t] = t == 0 ? model->architecture.decoder_start_id : example->targets[t - 1];
            labels[t] = t < example->target_length ? example->targets[t] : -1;
        }
    }
    sort_lookup(target->words, target->rows, model->architecture.vocabulary);
}

void batch_pack(const Model *model, const Example *examples, const BatchShape *shape, void *host) {
    ASSERT(shape->tokens <= INT32_MAX && shape->target_tokens <= INT32_MAX);
    Batch batch = batch_view(model, shape, host);
    pack_source(model, examples, &batch);

    if (has_decoder(model)) {
        pack_target(model, examples, &batch);
        pack_buckets(&model->architecture, &batch.source, false);
        pack_buckets(&model->architecture, &batch.target, true);
        return;
    }

    pack_positions(&model->architecture, examples, &batch);
    if (model->task == TASK_QA)
        pack_spans(examples, &batch);
    else if (model->task == TASK_MLM)
        pack_masked(examples, &batch);
    else
        pack_classes(examples, &batch);
}
