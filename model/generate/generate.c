#include "model/generate/generate.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "model/decoding.h"

/* A GPU multiplies this many rows as fast as one. */
enum { ROWS_FOR_FREE = 64 };

/* The arrays that pass between host and device. They are laid out alike in the pinned staging
 * memory and on the arena, so that one copy moves several. Decoding explains most of them. */
typedef struct {
    /* Sent once. */
    void *blob;
    int32_t *buckets;
    /* Sent at each step. */
    int32_t *tokens, *source_begin, *source_end, *history_begin, *history_end, *history;
    /* Fetched at each step. */
    int32_t *next_ids;
    float *scores;
} Transfers;

/* One source's search, and how its hypotheses came from those of the step before. */
typedef struct {
    Search search;
    int32_t begin, end;        /* its rows of the cross cache */
    int32_t first_row;         /* of its hypotheses in the latest step's batch */
    int32_t *parents, *tokens; /* [beams] each */
} Source;

typedef struct {
    const Generator *generator;
    SearchOptions search;
    int32_t most_rows; /* hypotheses of all sources */
    Transfers host, device;
    Decoding decoding;
    Batch batch;
    Pass pass;
    int64_t floor;         /* of the arena */
    const void *decoded;   /* the last layer's output */
    int64_t layers_top;    /* the arena's height above it */
    int64_t captured_rows; /* of the batch that the device's graph is for; 0 for none */

    Source **batched; /* the sources in the batch, some of which may have finished */
    int32_t batched_count;
    int32_t *old_history;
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
    transfers.buckets = arena_push(arena, distance_count(search.max_tokens) * word);
    transfers.tokens = arena_push(arena, rows * word);
    transfers.source_begin = arena_push(arena, shape->sequences * word);
    transfers.source_end = arena_push(arena, shape->sequences * word);
    transfers.history_begin = arena_push(arena, rows * word);
    transfers.history_end = arena_push(arena, rows * word);
    transfers.history = arena_push(arena, rows * search.max_tokens * word);
    transfers.next_ids = arena_push(arena, choices * word);
    transfers.scores = arena_push(arena, choices * (int64_t)sizeof(float));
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
        .generator = generator, .search = search, .most_rows = (int32_t)rows, .floor = arena->top};
    d->device = push_transfers(arena, model, search, shape);
    d->batch = batch_view(model, shape, d->device.blob);
    d->decoding = (Decoding){.beams = search.beams,
                             .self_cache = NEW(void *, layers),
                             .cross_cache = NEW(void *, layers),
                             .source_begin = d->device.source_begin,
                             .source_end = d->device.source_end,
                             .history_begin = d->device.history_begin,
                             .history_end = d->device.history_end,
                             .history = d->device.history,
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

static const void *run_units(Decoder *d, int first, int end) {
    return d->generator->run_units(d->generator->context, &d->pass, first, end);
}

/* ---- The device's work ---- */

/* The caches come after the encoder has run, in the room that it needed. */
static void encode(Decoder *d) {
    const Model *model = d->pass.model;
    Arena *arena = d->pass.arena;
    const int64_t row = cache_row(model), cached = (int64_t)d->most_rows * d->search.max_tokens;
    const int64_t mark = arena->top;
    run_units(d, 0, model->decoder_unit);
    arena->top = mark;

    for (int layer = 0; layer < model->architecture.decoder_layers; layer++) {
        d->decoding.self_cache[layer] = arena_matrix(arena, model->type, cached, row);
        d->decoding.cross_cache[layer] =
            arena_matrix(arena, model->type, d->batch.source.rows, row);
    }
}

static void run_layers(void *context) {
    Decoder *d = context;
    d->decoded = run_units(d, d->pass.model->decoder_unit, d->pass.model->unit_count - 1);
}

/* The layers replay a graph if there is one for so many rows. The head stays out of it, because its
 * `k` may grow at every step. */
static void decode(Decoder *d, int32_t step, int64_t rows) {
    const Model *model = d->pass.model;
    Device *device = d->pass.device;
    Arena *arena = d->pass.arena;
    const int64_t mark = arena->top;
    d->decoding.is_first_step = step == 0;
    d->decoding.k = search_breadth(&d->search, step, model->architecture.vocabulary);
    d->batch.decoding = &d->decoding;
    d->batch.shape.target_tokens = rows;
    d->batch.shape.longest_target = d->search.max_tokens;
    d->batch.target = (Tokens){.rows = rows,
                               .longest = d->search.max_tokens,
                               .words = {.ids = d->device.tokens},
                               .buckets = {.ids = d->device.buckets}};

    if (rows > 0 && rows == d->captured_rows) {
        device->backend->replay(device);
        arena->top = d->layers_top;
    } else {
        run_layers(d);
        d->layers_top = arena->top;
    }
    d->pass.input = d->decoded;
    run_units(d, model->unit_count - 1, model->unit_count);
    arena->top = mark;
}

/* Makes a graph of the layers for the steps to come, while the device is busy with this one. */
static void capture_layers(Decoder *d) {
    Device *device = d->pass.device;
    const int64_t rows = d->batch.target.rows, mark = d->pass.arena->top;
    if (!device->backend->capture || !d->generator->weights_stay || rows == 0 ||
        rows == d->captured_rows)
        return;
    d->decoding.is_first_step = false;
    device->backend->capture(device, run_layers, d);
    d->captured_rows = rows;
    d->pass.arena->top = mark;
}

void generate_rehearse(const Generator *generator, int32_t sequences, int32_t length) {
    BatchShape shape = batch_longest(generator->model, sequences, length, 0);
    Decoder decoder;
    decoder_open(&decoder, generator, &shape);
    encode(&decoder);
    decode(&decoder, 0, decoder.most_rows);
    decoder_close(&decoder);
}

/* ---- The host's work ---- */

static void send_sources(Decoder *d, const Example *examples) {
    const Model *model = d->pass.model;
    Arena staging = {.base = d->generator->staging, .capacity = INT64_MAX};
    d->host = push_transfers(&staging, model, d->search, &d->batch.shape);
    batch_pack(model, examples, &d->batch.shape, d->host.blob);
    model->architecture.family->relative_buckets(&model->architecture, true, d->search.max_tokens,
                                                 d->host.buckets);
    copy_part(d, d->device.blob, d->host.blob, d->host.tokens);
}

/* A finished source costs nothing in attention, where it has no keys, but its rows still go through
 * the matmuls. A smaller batch takes a new graph, so a GPU waits until that saves enough. */
static void drop_finished(Decoder *d) {
    int32_t open = 0;
    for (int32_t i = 0; i < d->batched_count; i++)
        open += !d->batched[i]->search.done;
    const bool worth_a_graph =
        2 * open <= d->batched_count && d->batched_count * d->search.beams > ROWS_FOR_FREE;
    if (d->pass.device->backend->capture && !worth_a_graph)
        return;
    open = 0;
    for (int32_t i = 0; i < d->batched_count; i++)
        if (!d->batched[i]->search.done)
            d->batched[open++] = d->batched[i];
    d->batched_count = open;
}

/* Each hypothesis takes its parent's history, and a new row of the cache for the token that it is
 * fed. Returns the number of hypotheses. */
static int64_t send_step(Decoder *d, int32_t step) {
    const Transfers *host = &d->host;
    const int64_t length = step + 1, word = sizeof *host->history;
    memcpy(d->old_history, host->history, (size_t)(d->batch.target.rows * step * word));
    int32_t row = 0;
    for (int32_t i = 0; i < d->batched_count; i++) {
        Source *source = d->batched[i];
        const bool done = source->search.done;
        host->source_begin[i] = source->begin;
        host->source_end[i] = done ? source->begin : source->end;
        for (int32_t beam = 0; beam < d->search.beams; beam++, row++) {
            const int64_t parent = source->first_row + source->parents[beam];
            int32_t *history = host->history + row * length;
            memcpy(history, d->old_history + parent * step, (size_t)(step * word));
            history[step] = step * d->most_rows + row;
            host->history_begin[row] = (int32_t)(row * length);
            host->history_end[row] = (int32_t)(row * length + (done ? 0 : length));
            host->tokens[row] = source->tokens[beam];
        }
        source->first_row = row - d->search.beams;
    }
    copy_part(d, d->device.tokens, host->tokens, host->history + row * length);
    return row;
}

/* Gives the searches the decoder's choices, and returns whether any goes on. */
static bool advance(Decoder *d) {
    const int32_t k = d->decoding.k;
    bool open = false;
    for (int32_t i = 0; i < d->batched_count; i++) {
        Source *source = d->batched[i];
        const int64_t at = (int64_t)source->first_row * k;
        if (source->search.done)
            continue;
        d->overflowed |= !isfinite(d->host.scores[at]);
        search_step(&source->search, (Continuations){k, d->host.next_ids + at, d->host.scores + at},
                    source->parents, source->tokens);
        open |= !source->search.done;
    }
    return d->generator->any_rank ? d->generator->any_rank(d->generator->context, open) : open;
}

static void search_all(Decoder *d) {
    d->old_history = NEW(int32_t, (int64_t)d->most_rows * d->search.max_tokens);
    for (int32_t step = 0; step < d->search.max_tokens; step++) {
        const int64_t rows = send_step(d, step);
        decode(d, step, rows);
        copy_part(d, d->host.next_ids, d->device.next_ids, d->device.scores + rows * d->decoding.k);
        capture_layers(d);
        device_finish(d->pass.device);
        if (!advance(d))
            break;
        drop_finished(d);
    }
    free(d->old_history);
}

static Source source_new(SearchOptions search, int32_t begin, int32_t length) {
    const Source source = {search_new(search), begin, begin + length,
                           .parents = NEW(int32_t, search.beams),
                           .tokens = NEW(int32_t, search.beams)};
    for (int32_t beam = 0; beam < search.beams; beam++)
        source.tokens[beam] = search.start_id;
    return source;
}

static void source_free(Source *source) {
    search_free(&source->search);
    free(source->parents);
    free(source->tokens);
}

bool generator_run(const Generator *generator, const Example *examples, int32_t count, int32_t *ids,
                   int32_t *lengths) {
    const SearchOptions options = with_model_tokens(generator->search, generator->model);
    Example *inputs = NEW(Example, count);
    Source *sources = NEW(Source, count), **batched = NEW(Source *, count);
    for (int32_t i = 0; i < count; i++) {
        inputs[i] = (Example){.length = examples[i].length, .ids = examples[i].ids};
        sources[i] = source_new(options, i > 0 ? sources[i - 1].end : 0, examples[i].length);
        batched[i] = &sources[i];
    }

    BatchShape shape = batch_measure(generator->model, inputs, count);
    Decoder decoder;
    decoder_open(&decoder, generator, &shape);
    decoder.batched = batched;
    decoder.batched_count = count;
    send_sources(&decoder, inputs);
    encode(&decoder);
    search_all(&decoder);
    decoder_close(&decoder);

    for (int32_t i = 0; i < count; i++) {
        const Search *search = &sources[i].search;
        lengths[i] = search->best_length;
        memcpy(ids + (int64_t)i * options.max_tokens, search->best,
               (size_t)lengths[i] * sizeof *ids);
        if (generator->log_probs)
            generator->log_probs[i] = search_needs_logits(&options) ? NAN : search->best_score;
        source_free(&sources[i]);
    }
    free((void *)batched);
    free(sources);
    free(inputs);
    return !decoder.overflowed;
}
