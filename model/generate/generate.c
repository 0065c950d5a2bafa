#include "model/generate/generate.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "model/decoding.h"

/* The arrays that pass between host and device. They are laid out alike in the pinned staging
 * memory and on the arena, so that one copy moves several. */
typedef struct {
    /* Sent once. */
    void *blob;
    int32_t *counting, *offsets, *k_begin, *buckets;
    /* Sent at each step. */
    int32_t *tokens, *parents, *k_end;
    /* Fetched at each step. */
    int32_t *next_ids;
    float *scores;
    void *end;
} Transfers;

typedef struct {
    const Generator *generator;
    SearchOptions search;
    int32_t rows; /* hypotheses of all sources */
    Transfers host, device;
    void *spare_cache;
    Decoding decoding;
    Batch batch;
    Pass pass;
    int64_t floor; /* of the arena */
    bool overflowed;
} Decoder;

static SearchOptions with_model_tokens(SearchOptions search, const Model *model) {
    if (search.end_ids.count == 0) {
        search.start_id = model->architecture.decoder_start_id;
        search.end_ids = (TokenList){&model->architecture.end_id, 1};
    }
    return search;
}

static Transfers push_transfers(Arena *arena, const Model *model, SearchOptions search,
                                const BatchShape *shape) {
    int64_t rows = (int64_t)shape->sequences * search.beams, word = sizeof(int32_t);
    int64_t choices =
        rows * search_breadth(&search, search.max_tokens - 1, model->architecture.vocabulary);
    Transfers transfers;
    transfers.blob = arena_push(arena, batch_bytes(model, shape));
    transfers.counting = arena_push(arena, (rows + 1) * word);
    transfers.offsets = arena_push(arena, (shape->sequences + 1) * word);
    transfers.k_begin = arena_push(arena, rows * word);
    transfers.buckets = arena_push(arena, distance_count(search.max_tokens) * word);
    transfers.tokens = arena_push(arena, rows * word);
    transfers.parents = arena_push(arena, rows * word);
    transfers.k_end = arena_push(arena, rows * word);
    transfers.next_ids = arena_push(arena, choices * word);
    transfers.scores = arena_push(arena, choices * (int64_t)sizeof(float));
    transfers.end = arena_push(arena, 0);
    return transfers;
}

int64_t generate_staging_bytes(const Model *model, SearchOptions search, int32_t sequences,
                               int32_t length) {
    BatchShape shape = batch_longest(model, sequences, length, 0);
    Arena staging = arena_dry();
    push_transfers(&staging, model, with_model_tokens(search, model), &shape);
    return staging.top;
}

static void copy_part(const Decoder *d, void *to, const void *from, const void *from_end) {
    device_copy(d->pass.device, STREAM_COMPUTE, to, from,
                (const char *)from_end - (const char *)from);
}

static int64_t cache_row(const Model *model) {
    return 2 * attention_width(&model->architecture);
}

/* Takes the memory that lasts for the whole batch. A decoder points into itself, so it is never
 * copied. */
static void decoder_open(Decoder *d, const Generator *generator, const BatchShape *shape) {
    const Model *model = generator->model;
    SearchOptions search = with_model_tokens(generator->search, model);
    Arena *arena = generator->arena;
    int layers = model->architecture.decoder_layers;
    int64_t rows = (int64_t)shape->sequences * search.beams, cached = rows * search.max_tokens;
    ASSERT(search.beams > 0 && search.max_tokens > 0 && cached <= INT32_MAX);

    *d = (Decoder){
        .generator = generator, .search = search, .rows = (int32_t)rows, .floor = arena->top};
    d->device = push_transfers(arena, model, search, shape);
    d->batch = batch_view(model, shape, d->device.blob);
    d->decoding = (Decoding){.capacity = search.max_tokens,
                             .beams = search.beams,
                             .self_cache = NEW(void *, layers),
                             .cross_cache = NEW(void *, layers),
                             .counting = d->device.counting,
                             .k_begin = d->device.k_begin,
                             .k_end = d->device.k_end,
                             .wants_logits = search_needs_logits(&search),
                             .next_ids = d->device.next_ids,
                             .scores = d->device.scores};

    BatchShape longest = *shape;
    longest.longest_target = search.max_tokens;
    d->pass = (Pass){.device = generator->device,
                     .model = model,
                     .batch = &d->batch,
                     .arena = arena,
                     .shared = arena_push(arena, model_shared_bytes(model, &longest))};
}

static void decoder_close(Decoder *d) {
    d->pass.arena->top = d->floor;
    free((void *)d->decoding.self_cache);
    free((void *)d->decoding.cross_cache);
}

static void run_units(Decoder *d, int first, int end) {
    int64_t mark = d->pass.arena->top;
    d->generator->run_units(d->generator->context, &d->pass, first, end);
    d->pass.arena->top = mark;
}

/* The caches come after the encoder has run, in the room that it needed. */
static void encode(Decoder *d) {
    const Model *model = d->pass.model;
    Arena *arena = d->pass.arena;
    int64_t row = cache_row(model), cached = (int64_t)d->rows * d->decoding.capacity;
    run_units(d, 0, model->decoder_unit);

    for (int layer = 0; layer < model->architecture.decoder_layers; layer++) {
        d->decoding.self_cache[layer] = arena_matrix(arena, model->type, cached, row);
        d->decoding.cross_cache[layer] =
            arena_matrix(arena, model->type, d->batch.source.rows, row);
    }
    if (d->decoding.beams > 1)
        d->spare_cache = arena_matrix(arena, model->type, cached, row);
}

/* Gives each hypothesis the first `length` keys and values of its parent. */
static void reorder_caches(Decoder *d, int32_t length) {
    const Model *model = d->pass.model;
    int64_t stride = d->decoding.capacity * cache_row(model);
    for (int layer = 0; layer < model->architecture.decoder_layers; layer++) {
        void *old = d->decoding.self_cache[layer];
        op_gather(d->pass.device, &(Gather){.type = model->type,
                                            .out_type = model->type,
                                            .rows = d->rows,
                                            .width = length * cache_row(model),
                                            .table_stride = stride,
                                            .out_stride = stride,
                                            .from = {{old, d->device.parents}},
                                            .out = d->spare_cache});
        d->decoding.self_cache[layer] = d->spare_cache;
        d->spare_cache = old;
    }
}

static void decode(Decoder *d, int32_t step) {
    if (step > 0 && d->decoding.beams > 1)
        reorder_caches(d, step);

    /* The buckets are those of the longest output, and a shorter one's lie in their middle. */
    const int32_t *buckets = d->device.buckets + d->decoding.capacity - (step + 1);
    d->decoding.step = step;
    d->decoding.k = search_breadth(&d->search, step, d->pass.model->architecture.vocabulary);
    d->batch.decoding = &d->decoding;
    d->batch.shape.target_tokens = d->rows;
    d->batch.shape.longest_target = step + 1;
    d->batch.target = (Tokens){.rows = d->rows,
                               .longest = step + 1,
                               .offsets = d->device.offsets,
                               .words = {.ids = d->device.tokens},
                               .buckets = {.ids = buckets}};
    run_units(d, d->pass.model->decoder_unit, d->pass.model->unit_count);
}

void generate_rehearse(const Generator *generator, int32_t sequences, int32_t length) {
    BatchShape shape = batch_longest(generator->model, sequences, length, 0);
    Decoder decoder;
    decoder_open(&decoder, generator, &shape);
    encode(&decoder);
    decode(&decoder, generator->search.max_tokens - 1);
    decoder_close(&decoder);
}

static void send_sources(Decoder *d, const Example *sources) {
    const Model *model = d->pass.model;
    const BatchShape *shape = &d->batch.shape;
    Arena staging = {.base = d->generator->staging, .capacity = INT64_MAX};
    Transfers *host = &d->host;
    *host = push_transfers(&staging, model, d->search, shape);

    batch_pack(model, sources, shape, host->blob);
    model->architecture.family->relative_buckets(&model->architecture, true, d->decoding.capacity,
                                                 host->buckets);
    for (int32_t i = 0; i <= shape->sequences; i++)
        host->offsets[i] = i * d->decoding.beams;
    for (int32_t row = 0; row < d->rows; row++) {
        host->counting[row] = host->parents[row] = row;
        host->k_begin[row] = row * d->decoding.capacity;
        host->tokens[row] = d->search.start_id;
    }
    host->counting[d->rows] = d->rows;
    copy_part(d, d->device.blob, host->blob, host->tokens);
}

/* Feeds the chosen tokens to the decoder, and waits for its choices. */
static void exchange(Decoder *d, int32_t step) {
    for (int32_t row = 0; row < d->rows; row++)
        d->host.k_end[row] = d->host.k_begin[row] + step + 1;
    copy_part(d, d->device.tokens, d->host.tokens, d->host.next_ids);
    decode(d, step);
    copy_part(d, d->host.next_ids, d->device.next_ids, d->device.end);
    device_finish(d->pass.device);
}

/* Returns whether any search goes on. The rows of a finished one are fed their last tokens again.
 */
static bool advance(Decoder *d, Search *searches) {
    int32_t beams = d->decoding.beams, k = d->decoding.k;
    bool open = false;
    for (int32_t first = 0; first < d->rows; first += beams) {
        Search *search = &searches[first / beams];
        int32_t *parents = d->host.parents + first;
        int64_t at = (int64_t)first * k;
        if (search->done)
            continue;
        d->overflowed |= !isfinite(d->host.scores[at]);
        search_step(search, (Continuations){k, d->host.next_ids + at, d->host.scores + at}, parents,
                    d->host.tokens + first);
        for (int32_t beam = 0; beam < beams; beam++)
            parents[beam] = first + (search->done ? beam : parents[beam]);
        open |= !search->done;
    }
    return d->generator->any_rank ? d->generator->any_rank(d->generator->context, open) : open;
}

bool generator_run(const Generator *generator, const Example *examples, int32_t count, int32_t *ids,
                   int32_t *lengths) {
    const Model *model = generator->model;
    Example *sources = NEW(Example, count);
    Search *searches = NEW(Search, count);
    for (int32_t i = 0; i < count; i++) {
        sources[i] = (Example){.length = examples[i].length, .ids = examples[i].ids};
        searches[i] = search_new(with_model_tokens(generator->search, model));
    }

    BatchShape shape = batch_measure(model, sources, count);
    Decoder decoder;
    decoder_open(&decoder, generator, &shape);
    send_sources(&decoder, sources);
    encode(&decoder);
    for (int32_t step = 0; step < generator->search.max_tokens; step++) {
        exchange(&decoder, step);
        if (!advance(&decoder, searches))
            break;
    }
    decoder_close(&decoder);

    for (int32_t i = 0; i < count; i++) {
        lengths[i] = searches[i].best_length;
        memcpy(ids + (int64_t)i * generator->search.max_tokens, searches[i].best,
               (size_t)lengths[i] * sizeof *ids);
        if (generator->log_probs)
            generator->log_probs[i] =
                search_needs_logits(&generator->search) ? NAN : searches[i].best_score;
        search_free(&searches[i]);
    }
    free(searches);
    free(sources);
    return !decoder.overflowed;
}
