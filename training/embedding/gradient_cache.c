#include "training/embedding/gradient_cache.h"

#include "backend/dry.h"
#include "base/alloc.h"
#include "model/heads/similarity_loss.h"

/* What the loss must know of a step's examples. It crosses to the device in one copy. */
typedef struct {
    int32_t *sources;  /* [texts]: for each row of the loss, the cache's row that holds it */
    int32_t *places;   /* [texts]: for each text in the step's order, its row of the loss */
    int32_t *counting; /* [examples] */
    float *scores;     /* [examples] */
} StepLayout;

struct GradientCache {
    Device *device;
    Ranks *ranks;
    const SimilarityLoss *loss;
    int64_t width;
    int64_t rank_rows; /* each rank has this many rows of `embeddings`, however many it fills */
    Range *ranges;     /* those rows, in elements */

    float *embeddings; /* of all ranks, and then the spare row */
    float *gradients;  /* of this rank, and then the spare row */
    double *ignored_loss;
    Arena scratch;
    Event *embedded, *exchanged;

    /* The host fills one layout while the other may still be waiting to be copied. */
    void *host_layouts[2];
    Event *layout_copied[2];
    int turn;

    const Example *examples;
    int32_t count;
    int32_t *first_text; /* [count + 1]: how many texts the step has before each example */
};

static int64_t embedding_width(const Plan *plan) {
    return plan->model->head->logit_width(&plan->model->architecture);
}

static int64_t rank_rows(const Plan *plan) {
    return (int64_t)plan->share * plan->longest.target;
}

static StepLayout carve_layout(Arena *blob, int32_t examples, int32_t texts) {
    StepLayout layout;
    layout.sources = BLOB_ARRAY(blob, int32_t, texts);
    layout.places = BLOB_ARRAY(blob, int32_t, texts);
    layout.counting = BLOB_ARRAY(blob, int32_t, examples);
    layout.scores = BLOB_ARRAY(blob, float, examples);
    return layout;
}

/* The cache's rows are by rank and example, and the loss wants them by their place in an example.
 * Returns the loss's view of the step, with room for both in its own order. */
static SimilarityBatch push_batch(const GradientCache *cache, Arena *scratch, int32_t examples,
                                  int32_t texts, const StepLayout *layout) {
    SimilarityBatch batch = {.examples = examples,
                             .texts = texts,
                             .width = cache->width,
                             .counting = layout->counting,
                             .scores = layout->scores};
    batch.embeddings = arena_matrix(scratch, DTYPE_F32, texts, cache->width);
    batch.dembeddings = arena_matrix(scratch, DTYPE_F32, texts, cache->width);
    return batch;
}

GradientCache *gradient_cache_new(Memory *memory, const Plan *plan) {
    if (!plan->model->head->embeds_texts || !plan_trains(plan))
        return NULL;
    GradientCache *cache = NEW(GradientCache, 1);
    *cache = (GradientCache){.device = memory->device,
                             .ranks = plan->ranks,
                             .loss = &plan->model->architecture.embedding.loss,
                             .width = embedding_width(plan),
                             .rank_rows = rank_rows(plan)};
    const int ranks = plan->ranks->count;
    const int32_t examples = plan->share * ranks, texts = (int32_t)(cache->rank_rows * ranks);
    const int64_t each = cache->rank_rows * cache->width;
    const int64_t row_bytes = cache->width * (int64_t)sizeof(float);
    cache->first_text = NEW(int32_t, examples + 1);
    cache->ranges = NEW(Range, ranks);
    for (int rank = 0; rank < ranks; rank++)
        cache->ranges[rank] = (Range){rank * each, each};

    Device dry = device_dry(memory->device->kind);
    Arena measured = arena_dry();
    const StepLayout layout = carve_layout(&measured, examples, texts);
    const int64_t layout_bytes = measured.top;
    const SimilarityBatch largest = push_batch(cache, &measured, examples, texts, &layout);
    similarity_loss_run(cache->loss, &largest, &dry, &measured);

    cache->scratch = (Arena){.base = memory_device(memory, MEMORY_WORKING, measured.peak),
                             .capacity = measured.peak};
    cache->embeddings = memory_device_zeros(memory, MEMORY_SAVED, (texts + 1) * row_bytes);
    cache->gradients =
        memory_device_zeros(memory, MEMORY_SAVED, (cache->rank_rows + 1) * row_bytes);
    cache->ignored_loss = memory_device_zeros(memory, MEMORY_BUFFERS, sizeof(double));
    cache->embedded = memory_event(memory);
    cache->exchanged = memory_event(memory);
    for (int turn = 0; turn < 2; turn++) {
        cache->host_layouts[turn] = memory_pinned(memory, MEMORY_BUFFERS, layout_bytes);
        cache->layout_copied[turn] = memory_event(memory);
    }
    return cache;
}

void gradient_cache_free(GradientCache *cache) {
    if (!cache)
        return;
    free(cache->first_text);
    free(cache->ranges);
    free(cache);
}

void gradient_cache_begin(GradientCache *cache, const Example *examples, int32_t count) {
    cache->examples = examples;
    cache->count = count;
    for (int32_t i = 0; i < count; i++)
        cache->first_text[i + 1] = cache->first_text[i] + examples[i].text_count;
}

/* How many texts the step has before those of a rank. */
static int32_t texts_before_rank(const GradientCache *cache, int rank) {
    return cache->first_text[rank_first_example(cache->count, rank, cache->ranks->count)];
}

CachedRows gradient_cache_rows(const GradientCache *cache, const Example *examples, int32_t count) {
    const Ranks *ranks = cache->ranks;
    const int64_t width = cache->width, rows = cache->rank_rows;
    if (count == 0)
        return (CachedRows){cache->embeddings + ranks->count * rows * width,
                            cache->gradients + rows * width};
    const int64_t row =
        cache->first_text[examples - cache->examples] - texts_before_rank(cache, ranks->rank);
    return (CachedRows){cache->embeddings + (ranks->rank * rows + row) * width,
                        cache->gradients + row * width};
}

static void fill_layout(const GradientCache *cache, const StepLayout *layout) {
    int32_t negatives = 0;
    for (int32_t i = 0; i < cache->count; i++) {
        layout->counting[i] = i;
        layout->scores[i] = cache->examples[i].value;
        for (int32_t text = 0; text < cache->examples[i].text_count; text++)
            layout->places[cache->first_text[i] + text] =
                similarity_row(cache->count, i, text, &negatives);
    }
    for (int rank = 0; rank < cache->ranks->count; rank++) {
        const int32_t first = texts_before_rank(cache, rank);
        for (int32_t text = first; text < texts_before_rank(cache, rank + 1); text++)
            layout->sources[layout->places[text]] =
                (int32_t)(rank * cache->rank_rows) + text - first;
    }
}

/* Returns the layout on the device, at the bottom of the scratch. */
static StepLayout upload_layout(GradientCache *cache, int32_t texts) {
    const int turn = cache->turn ^= 1;
    Arena host = {.base = cache->host_layouts[turn], .capacity = INT64_MAX};
    const StepLayout on_host = carve_layout(&host, cache->count, texts);
    device_await(cache->device, cache->layout_copied[turn]);
    fill_layout(cache, &on_host);
    device_copy(cache->device, STREAM_COMPUTE, cache->scratch.base, host.base, host.top);
    device_record(cache->device, cache->layout_copied[turn], STREAM_COMPUTE);
    cache->scratch.top = 0;
    return carve_layout(&cache->scratch, cache->count, texts);
}

static void exchange_embeddings(GradientCache *cache) {
    device_record(cache->device, cache->embedded, STREAM_COMPUTE);
    device_wait(cache->device, STREAM_COLLECTIVE, cache->embedded);
    ranks_all_gather(cache->ranks, DTYPE_F32, cache->embeddings, cache->ranges);
    device_record(cache->device, cache->exchanged, STREAM_COLLECTIVE);
    device_wait(cache->device, STREAM_COMPUTE, cache->exchanged);
}

static void gather_rows(const GradientCache *cache, const float *table, const int32_t *ids,
                        int64_t rows, void *out) {
    op_gather(cache->device, &(Gather){.type = DTYPE_F32,
                                       .out_type = DTYPE_F32,
                                       .rows = rows,
                                       .width = cache->width,
                                       .from = {{table, ids}},
                                       .out = out});
}

void gradient_cache_take_loss(GradientCache *cache, double *total, const float *weight) {
    const int rank = cache->ranks->rank;
    const int32_t texts = cache->first_text[cache->count], first = texts_before_rank(cache, rank);
    if (cache->ranks->count > 1)
        exchange_embeddings(cache);
    const StepLayout layout = upload_layout(cache, texts);
    SimilarityBatch batch = push_batch(cache, &cache->scratch, cache->count, texts, &layout);
    batch.total = rank == 0 ? total : cache->ignored_loss;
    batch.weight = weight;

    gather_rows(cache, cache->embeddings, layout.sources, texts, (float *)batch.embeddings);
    similarity_loss_run(cache->loss, &batch, cache->device, &cache->scratch);
    gather_rows(cache, batch.dembeddings, layout.places + first,
                texts_before_rank(cache, rank + 1) - first, cache->gradients);
}

int64_t gradient_cache_traffic(const Plan *plan) {
    if (!plan->model->head->embeds_texts)
        return 0;
    return (plan->ranks->count - 1) * rank_rows(plan) * embedding_width(plan) *
           (int64_t)sizeof(float);
}
