#include "model/generate/generate.h"

#include <math.h>

#include "base/alloc.h"
#include "model/decoding.h"
#include "model/generate/search.h"

/* A GPU multiplies this many rows almost as fast as one. */
enum { ROWS_FOR_FREE = 64 };

/* The model's inputs. They are laid out alike in the pinned staging memory and on the arena, so
 * that one copy moves both. */
typedef struct {
    void *blob;
    int32_t *buckets;
    int64_t bytes;
} Inputs;

typedef struct {
    const Generator *generator;
    Inputs staged, inputs;
    Searcher searcher;
    Decoding decoding;
    Batch batch;
    Pass pass;
    int64_t floor;          /* of the arena */
    bool replays;           /* whether the steps after the first are a graph */
    int32_t captured_count; /* of sources in the batch that the graph is for; 0 for none */
} Decoder;

static Inputs push_inputs(Arena *arena, const Model *model, SearchOptions search,
                          const BatchShape *shape) {
    const int64_t mark = arena->top;
    Inputs inputs;
    inputs.blob = arena_push(arena, batch_bytes(model, shape));
    inputs.buckets =
        arena_push(arena, distance_count(search.max_tokens) * (int64_t)sizeof(int32_t));
    inputs.bytes = arena->top - mark;
    return inputs;
}

static Searcher push_searcher(Device *device, Arena *arena, Arena *staging, const Model *model,
                              SearchOptions search, int32_t sequences) {
    if (search.end_ids.count == 0) {
        search.start_id = model->architecture.decoder_start_id;
        search.end_ids = (TokenList){&model->architecture.end_id, 1};
    }
    return searcher_carve(device, arena, staging, search, model->architecture.vocabulary,
                          sequences);
}

int64_t generate_staging_bytes(const Model *model, SearchOptions search, int32_t sequences,
                               int32_t length) {
    const BatchShape shape = batch_longest(model, sequences, length, 0);
    Arena arena = arena_dry(), staging = arena_dry();
    push_inputs(&staging, model, search, &shape);
    push_searcher(NULL, &arena, &staging, model, search, sequences);
    return staging.top;
}

/* Takes the memory that lasts for the whole batch. A decoder points into itself, so it is never
 * copied. */
static void decoder_open(Decoder *d, const Generator *generator, Arena staging,
                         const BatchShape *shape) {
    const Model *model = generator->model;
    const SearchOptions search = generator->search;
    Device *device = generator->device;
    Arena *arena = generator->arena;
    const int layers = model->architecture.decoder_layers;

    *d = (Decoder){.generator = generator,
                   .floor = arena->top,
                   .replays = device->backend->capture && generator->weights_stay};
    d->staged = push_inputs(&staging, model, search, shape);
    d->inputs = push_inputs(arena, model, search, shape);
    d->searcher = push_searcher(device, arena, &staging, model, search, shape->sequences);
    d->batch = batch_view(model, shape, d->inputs.blob);
    d->batch.decoding = &d->decoding;
    d->decoding = (Decoding){.is_first_step = true,
                             .search = &d->searcher.search,
                             .self_cache = NEW(void *, layers),
                             .cross_cache = NEW(void *, layers)};

    BatchShape longest = *shape;
    longest.longest_target = search.max_tokens;
    d->pass = (Pass){.device = device,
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

/* ---- The device's work ---- */

static void run_units(Decoder *d, int first, int end) {
    const int64_t mark = d->pass.arena->top;
    d->generator->run_units(d->generator->context, &d->pass, first, end);
    d->pass.arena->top = mark;
}

/* The caches come after the encoder has run, in the room that it needed. */
static void encode(Decoder *d) {
    const Model *model = d->pass.model;
    const SearchOptions *search = &d->generator->search;
    const int64_t row = 2 * attention_width(&model->architecture);
    const int64_t cached = (int64_t)d->batch.shape.sequences * search->beams * search->max_tokens;
    run_units(d, 0, model->decoder_unit);

    for (int layer = 0; layer < model->architecture.decoder_layers; layer++) {
        d->decoding.self_cache[layer] = arena_matrix(d->pass.arena, model->type, cached, row);
        d->decoding.cross_cache[layer] =
            arena_matrix(d->pass.arena, model->type, d->batch.source.rows, row);
    }
}

/* Makes every beam in the batch one token longer. */
static void decode(void *context) {
    Decoder *d = context;
    const SearchState *search = &d->searcher.search;
    const int64_t rows = (int64_t)search->batch.count * search->options.beams;
    d->batch.shape.target_tokens = rows;
    d->batch.shape.longest_target = search->options.max_tokens;
    d->batch.target = (Tokens){.rows = rows,
                               .longest = search->options.max_tokens,
                               .words = {.ids = search->batch.tokens},
                               .buckets = {.ids = d->inputs.buckets}};
    run_units(d, d->pass.model->decoder_unit, d->pass.model->unit_count);
    op_search_step(d->pass.device, &(SearchStep){*search, .advances = true});
}

static void queue_step(Decoder *d, int32_t step) {
    Device *device = d->pass.device;
    const int32_t count = d->searcher.search.batch.count;
    d->decoding.is_first_step = step == 0;
    if (!d->replays || step == 0 || count == 0) {
        decode(d);
        return;
    }
    if (count != d->captured_count)
        device->backend->capture(device, decode, d);
    d->captured_count = count;
    device->backend->replay(device);
}

void generate_rehearse(const Generator *generator, int32_t sequences, int32_t length) {
    const BatchShape shape = batch_longest(generator->model, sequences, length, 0);
    Decoder decoder;
    decoder_open(&decoder, generator, arena_dry(), &shape);
    encode(&decoder);
    queue_step(&decoder, 0);
    decoder_close(&decoder);
}

/* ---- The host's work ---- */

static void send_sources(Decoder *d, const Example *examples) {
    const Model *model = d->pass.model;
    batch_pack(model, examples, &d->batch.shape, d->staged.blob);
    model->architecture.family->relative_buckets(
        &model->architecture, true, d->generator->search.max_tokens, d->staged.buckets);
    device_copy(d->pass.device, STREAM_COMPUTE, d->inputs.blob, d->staged.blob, d->staged.bytes);
    searcher_start(&d->searcher, batch_view(model, &d->batch.shape, d->staged.blob).source.offsets);
}

/* The rows of a source that is done still go through the matmuls. A smaller batch takes a new
 * graph, which is made only once that saves enough. */
static bool is_worth_shrinking(const Decoder *d, int32_t open) {
    const int32_t count = d->searcher.search.batch.count;
    if (!d->replays)
        return open < count;
    return 2 * open <= count && count * d->generator->search.beams > ROWS_FOR_FREE;
}

/* With a graph the host stays a step ahead, so the device never waits for it. The price is one step
 * after the last search has ended. That is too dear where a step must fetch the weights. */
static void search_all(Decoder *d) {
    const Generator *generator = d->generator;
    const int32_t lead = d->replays ? 1 : 0;
    for (int32_t step = 0; step < generator->search.max_tokens; step++) {
        queue_step(d, step);
        searcher_watch(&d->searcher, step);
        if (step < lead)
            continue;
        const int32_t open = searcher_await(&d->searcher, step - lead);
        if (!(generator->any_rank ? generator->any_rank(generator->context, open > 0) : open > 0))
            break;
        if (is_worth_shrinking(d, open))
            searcher_shrink_batch(&d->searcher);
    }
}

bool generator_run(const Generator *generator, const Example *examples, int32_t count, int32_t *ids,
                   int32_t *lengths) {
    Example *sources = NEW(Example, count);
    for (int32_t i = 0; i < count; i++)
        sources[i] = (Example){.length = examples[i].length, .ids = examples[i].ids};
    const BatchShape shape = batch_measure(generator->model, sources, count);

    Decoder decoder;
    decoder_open(&decoder, generator, (Arena){generator->staging, .capacity = INT64_MAX}, &shape);
    send_sources(&decoder, sources);
    encode(&decoder);
    search_all(&decoder);
    const bool finite = searcher_finish(&decoder.searcher, ids, lengths, generator->log_probs);
    decoder_close(&decoder);
    free(sources);

    if (generator->log_probs && search_needs_logits(&generator->search))
        for (int32_t i = 0; i < count; i++)
            generator->log_probs[i] = NAN;
    return finite;
}
