#include "tests/support/search_fixture.h"

#include <string.h>

#include "base/alloc.h"
#include "model/generate/search.h"
#include "tests/support/check.h"

static void fetch(Device *device, int32_t *to, const int32_t *from, int64_t count) {
    device_copy(device, STREAM_COMPUTE, to, from, count * (int64_t)sizeof *to);
    device_finish(device);
}

static int32_t fetch_one(Device *device, const int32_t *from) {
    int32_t value = 0;
    fetch(device, &value, from, 1);
    return value;
}

/* Does the decoder's part for one row of the batch. */
static void continue_row(const Searcher *searcher, Language language, int32_t row, float *room) {
    Device *device = searcher->device;
    const SearchState *search = &searcher->search;
    const int32_t begin = fetch_one(device, search->batch.history_begin + row);
    const int32_t length = fetch_one(device, search->batch.history_end + row) - begin;
    if (length > 0) {
        int32_t history[MOST_SEARCHED_TOKENS];
        float *logits = NEW(float, language.vocabulary);
        fetch(device, history, search->tokens + begin, length);
        CHECK_INT(fetch_one(device, search->batch.tokens + row), history[length - 1]);
        language.logits(language.context,
                        fetch_one(device, search->batch.sources + row / search->options.beams),
                        (TokenList){history, length}, logits);
        device_copy(device, STREAM_COMPUTE, room, logits,
                    language.vocabulary * (int64_t)sizeof *logits);
        device_finish(device);
        free(logits);
    }
    op_next_tokens(device, &(NextTokens){*search, row, 1, language.vocabulary, room});
}

SearchOutputs search_language(Device *device, Language language, SearchOptions options) {
    CHECK(language.sources <= MOST_SEARCHED_SOURCES && options.max_tokens <= MOST_SEARCHED_TOKENS);
    Arena measured = arena_dry(), staging = arena_dry();
    searcher_carve(device, &measured, &staging, options, language.vocabulary, language.sources);
    arena_matrix(&measured, DTYPE_F32, 1, language.vocabulary);
    Arena arena = {device->backend->allocate(device, measured.top), .capacity = measured.top};
    staging = (Arena){xmalloc((size_t)staging.top), .capacity = staging.top};
    CHECK(arena.base);

    Searcher searcher =
        searcher_carve(device, &arena, &staging, options, language.vocabulary, language.sources);
    float *room = arena_matrix(&arena, DTYPE_F32, 1, language.vocabulary);
    searcher_start(&searcher, (const int32_t[MOST_SEARCHED_SOURCES + 1]){0});
    for (int32_t step = 0; searcher.search.batch.count > 0 && step < options.max_tokens; step++) {
        for (int32_t row = 0; row < searcher.search.batch.count * options.beams; row++)
            continue_row(&searcher, language, row, room);
        op_search_step(device, &(SearchStep){searcher.search, .advances = true});
        searcher_watch(&searcher, step);
        searcher_await(&searcher, step);
        if (step % 3 == 2)
            searcher_shrink_batch(&searcher);
    }

    SearchOutputs out = {0};
    int32_t ids[MOST_SEARCHED_SOURCES * MOST_SEARCHED_TOKENS];
    out.finite = searcher_finish(&searcher, ids, out.lengths, out.scores);
    for (int64_t i = 0; i < language.sources; i++)
        memcpy(out.ids[i], ids + i * options.max_tokens, (size_t)out.lengths[i] * sizeof *ids);
    device->backend->release(device, arena.base);
    free(staging.base);
    return out;
}
