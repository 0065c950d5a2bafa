#include "model/generate/search.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* At first all beams are the same, so all but one start with a score that cannot win. */
static const float HOPELESS = -1e9f;

#define PUSH(arena, Type, count) ((Type *)arena_push(arena, (count) * (int64_t)sizeof(Type)))

enum { TOKEN_LISTS = 6 };

static TokenList *token_list(SearchOptions *options, int index) {
    LogitsRules *rules = &options->rules;
    TokenList *const lists[TOKEN_LISTS] = {&options->end_ids,        &rules->forced_first,
                                           &rules->forced_last,      &rules->suppressed,
                                           &rules->suppressed_first, &rules->bad_words};
    return lists[index];
}

/* These arrays are laid out alike on the host and on the device, so that one copy moves several. */
static SearchState push_staged_arrays(Arena *arena, SearchOptions options, int32_t count) {
    const int64_t beams = (int64_t)count * options.beams,
                  cells = (int64_t)count * options.max_tokens;
    SearchState search = {.options = options, .source_count = count};
    search.length_divisors = PUSH(arena, float, options.max_tokens);
    for (int i = 0; i < TOKEN_LISTS; i++) {
        TokenList *list = token_list(&search.options, i);
        list->ids = PUSH(arena, int32_t, list->count);
    }
    search.beams = PUSH(arena, Beam, beams);
    search.endings = PUSH(arena, bool, cells);
    /* The start sends all that comes before `best`, and the end fetches all from here to `best`. */
    search.sources = PUSH(arena, SourceSearch, count);
    search.overflowed = PUSH(arena, bool, beams);
    search.best = PUSH(arena, int32_t, cells);
    return search;
}

Searcher searcher_carve(Device *device, Arena *arena, Arena *staging, SearchOptions options,
                        int32_t vocabulary, int32_t count) {
    ASSERT(options.beams > 0 && options.max_tokens > 0);
    const int64_t beams = (int64_t)count * options.beams;
    SearchState search = push_staged_arrays(arena, options, count);
    search.vocabulary = vocabulary;
    search.continuations = PUSH(arena, ScoredToken, beams * search_breadth(&search));
    search.tokens = PUSH(arena, int32_t, 2 * beams * options.max_tokens);
    search.history = PUSH(arena, int32_t, 2 * beams * options.max_tokens);
    search.finished_scores = PUSH(arena, float, beams);
    search.batch.count = count;
    search.batch.sources = PUSH(arena, int32_t, count);
    search.batch.source_begin = PUSH(arena, int32_t, count);
    search.batch.source_end = PUSH(arena, int32_t, count);
    search.batch.tokens = PUSH(arena, int32_t, beams);
    search.batch.history_begin = PUSH(arena, int32_t, beams);
    search.batch.history_end = PUSH(arena, int32_t, beams);

    SearchState staged = push_staged_arrays(staging, options, count);
    staged.batch.sources = PUSH(staging, int32_t, 2 * (int64_t)count);
    return (Searcher){.device = device, .search = search, .staged = staged, .options = options};
}

static int64_t bytes_between(const void *first, const void *end) {
    return (const char *)end - (const char *)first;
}

static void stage_start(Searcher *searcher, const int32_t *offsets) {
    SearchState *staged = &searcher->staged;
    SearchOptions *options = &searcher->options;
    float *divisors = (float *)staged->length_divisors;
    memset(divisors, 0, (size_t)bytes_between(divisors, staged->best));

    /* The host computes the powers, because a GPU's pow rounds differently. */
    for (int32_t i = 0; i < options->max_tokens; i++)
        divisors[i] = (float)pow(i + 1, options->length_penalty);
    for (int i = 0; i < TOKEN_LISTS; i++) {
        const TokenList *list = token_list(options, i);
        if (list->count > 0)
            memcpy((void *)token_list(&staged->options, i)->ids, list->ids,
                   (size_t)list->count * sizeof *list->ids);
    }
    for (int64_t source = 0; source < staged->source_count; source++) {
        staged->sources[source] =
            (SourceSearch){.begin = offsets[source], .end = offsets[source + 1]};
        for (int32_t beam = 0; beam < options->beams; beam++)
            staged->beams[source * options->beams + beam] =
                (Beam){.score = beam > 0 ? HOPELESS : 0, .token = options->start_id};
    }
}

void searcher_start(Searcher *searcher, const int32_t *offsets) {
    Device *device = searcher->device;
    const SearchState *staged = &searcher->staged;
    const int64_t beams = (int64_t)staged->source_count * staged->options.beams;
    ASSERT(2 * beams * staged->options.max_tokens <= INT32_MAX);
    searcher->stepped = device->backend->event_new(device);
    for (int turn = 0; turn < 2; turn++)
        searcher->fetched[turn] = device->backend->event_new(device);
    searcher->done = NEW(bool, staged->source_count);

    stage_start(searcher, offsets);
    device_copy(device, STREAM_COMPUTE, (void *)searcher->search.length_divisors,
                staged->length_divisors, bytes_between(staged->length_divisors, staged->best));
    searcher_shrink_batch(searcher);
}

/* A copy on the compute stream would hold up the next step. */
void searcher_watch(Searcher *searcher, int32_t step) {
    Device *device = searcher->device;
    const int64_t count = searcher->search.source_count;
    device_record(device, searcher->stepped, STREAM_COMPUTE);
    device_wait(device, STREAM_DOWNLOAD, searcher->stepped);
    device_copy(device, STREAM_DOWNLOAD, searcher->staged.endings + step * count,
                searcher->search.endings + step * count, count * (int64_t)sizeof(bool));
    device_record(device, searcher->fetched[step % 2], STREAM_DOWNLOAD);
}

int32_t searcher_await(Searcher *searcher, int32_t step) {
    const int64_t count = searcher->search.source_count;
    device_await(searcher->device, searcher->fetched[step % 2]);
    int32_t open = 0;
    for (int64_t source = 0; source < count; source++) {
        searcher->done[source] |= searcher->staged.endings[step * count + source];
        open += !searcher->done[source];
    }
    return open;
}

void searcher_shrink_batch(Searcher *searcher) {
    SearchState *search = &searcher->search;
    const int64_t half = searcher->batches_sent++ % 2;
    int32_t *open = (int32_t *)searcher->staged.batch.sources + half * search->source_count;
    search->batch.count = 0;
    for (int32_t source = 0; source < search->source_count; source++)
        if (!searcher->done[source])
            open[search->batch.count++] = source;
    device_copy(searcher->device, STREAM_COMPUTE, (void *)search->batch.sources, open,
                search->batch.count * (int64_t)sizeof *open);
    op_search_step(searcher->device, &(SearchStep){*search, .advances = false});
}

bool searcher_finish(Searcher *searcher, int32_t *ids, int32_t *lengths, float *scores) {
    Device *device = searcher->device;
    const SearchState *staged = &searcher->staged;
    const int64_t count = staged->source_count, longest = staged->options.max_tokens;
    device_copy(device, STREAM_COMPUTE, staged->sources, searcher->search.sources,
                bytes_between(staged->sources, staged->best + count * longest));
    device_finish(device);
    device->backend->event_free(device, searcher->stepped);
    for (int turn = 0; turn < 2; turn++)
        device->backend->event_free(device, searcher->fetched[turn]);
    free(searcher->done);

    for (int64_t i = 0; i < count; i++) {
        lengths[i] = staged->sources[i].best_length;
        memcpy(ids + i * longest, staged->best + i * longest, (size_t)lengths[i] * sizeof *ids);
        if (scores)
            scores[i] = staged->sources[i].best_score;
    }
    return !memchr(staged->overflowed, true, (size_t)(count * staged->options.beams));
}
