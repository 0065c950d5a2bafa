#include "tasks/embedding/retrieval.h"

#include "base/containers.h"
#include "data/metrics/ranking.h"
#include "data/samples/text_numbers.h"

enum { TOP = 10, MOST_COSINES = 1 << 22 };

/* Distinct texts, each with its embedding. */
typedef struct {
    int64_t *index_of; /* by text number: 1 more than its index here, or 0 */
    float *vectors;    /* an stb_ds array */
    int64_t count;
} TextSet;

typedef struct {
    int64_t width;
    TextSet queries, corpus;
    int64_t **relevant; /* by query: an stb_ds array of its documents, which may repeat */
} Search;

static int64_t add_text(TextSet *set, int64_t number, const RowEmbeddings *row, int32_t text) {
    if (!set->index_of[number]) {
        set->index_of[number] = ++set->count;
        memcpy(arraddnptr(set->vectors, (size_t)row->width), row->values + text * row->width,
               (size_t)row->width * sizeof(float));
    }
    return set->index_of[number] - 1;
}

static Search search_new(const Predictions *predictions) {
    TextNumbers texts = text_numbers_of(predictions->dataset);
    Search search = {.queries = {.index_of = NEW(int64_t, texts.distinct)},
                     .corpus = {.index_of = NEW(int64_t, texts.distinct)},
                     .relevant = NEW(int64_t *, arrlen(predictions->rows))};
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        const RowEmbeddings *row = predictions->rows[i].detail;
        const int64_t *numbers = texts.numbers + texts.first[predictions->rows[i].example];
        const int64_t query = add_text(&search.queries, numbers[0], row, 0);
        const int64_t positive = add_text(&search.corpus, numbers[1], row, 1);
        arrput(search.relevant[query], positive);
        for (int32_t text = 2; text < row->texts; text++)
            add_text(&search.corpus, numbers[text], row, text);
        search.width = row->width;
    }
    text_numbers_free(&texts);
    return search;
}

static void search_free(Search *search) {
    for (int64_t query = 0; query < search->queries.count; query++)
        arrfree(search->relevant[query]);
    free((void *)search->relevant);
    free(search->queries.index_of);
    free(search->corpus.index_of);
    arrfree(search->queries.vectors);
    arrfree(search->corpus.vectors);
}

/* `is_relevant` has a flag for each document, and is all false before and after. */
static void add_query_scores(const int64_t *relevant, const int32_t *best, int32_t top,
                             bool *is_relevant, RankingScores *at_top, RankingScores *at_one) {
    int64_t total = 0;
    for (int64_t i = 0; i < arrlen(relevant); i++) {
        total += !is_relevant[relevant[i]];
        is_relevant[relevant[i]] = true;
    }
    RankedCandidate candidates[TOP];
    for (int32_t place = 0; place < top; place++)
        candidates[place] = (RankedCandidate){-place, is_relevant[best[place]]};
    for (int64_t i = 0; i < arrlen(relevant); i++)
        is_relevant[relevant[i]] = false;

    const RankingScores scores = ranking_scores(candidates, top, total, TOP);
    at_top->ndcg += scores.ndcg;
    at_top->reciprocal_rank += scores.reciprocal_rank;
    at_top->recall += scores.recall;
    at_one->recall += ranking_scores(candidates, top, total, 1).recall;
}

static void normalize_set(const TextSet *set, int64_t width, Device *cpu) {
    op_normalize(
        cpu,
        &(Normalize){.rows = set->count, .width = width, .x = set->vectors, .y = set->vectors});
}

void retrieval_add_metrics(const Predictions *predictions, Device *cpu, Metrics *metrics) {
    Search search = search_new(predictions);
    const int64_t queries = search.queries.count, documents = search.corpus.count;
    const int64_t block = min64(max64(MOST_COSINES / max64(documents, 1), 1), queries);
    const int32_t top = (int32_t)min64(TOP, documents);
    float *cosines = NEW(float, block *documents), *unused = NEW(float, block *top);
    int32_t *best = NEW(int32_t, block * top);
    bool *is_relevant = NEW(bool, documents);
    normalize_set(&search.queries, search.width, cpu);
    normalize_set(&search.corpus, search.width, cpu);

    RankingScores at_top = {0}, at_one = {0};
    for (int64_t first = 0; first < queries; first += block) {
        const int64_t count = min64(block, queries - first);
        op_matmul(cpu, &(Matmul){.type = DTYPE_F32,
                                 .out_type = DTYPE_F32,
                                 .m = count,
                                 .n = documents,
                                 .k = search.width,
                                 .a = search.queries.vectors + first * search.width,
                                 .b = search.corpus.vectors,
                                 .b_transposed = true,
                                 .c = cosines,
                                 .scale = 1});
        op_top_k(cpu, &(TopK){count, documents, documents, cosines, top, best, .scores = unused});
        device_finish(cpu);
        for (int64_t i = 0; i < count; i++)
            add_query_scores(search.relevant[first + i], best + i * top, top, is_relevant, &at_top,
                             &at_one);
    }
    metrics_add(metrics, "ndcg@10", at_top.ndcg / (double)queries);
    metrics_add(metrics, "mrr@10", at_top.reciprocal_rank / (double)queries);
    metrics_add(metrics, "recall@1", at_one.recall / (double)queries);
    metrics_add(metrics, "recall@10", at_top.recall / (double)queries);
    free(cosines);
    free(unused);
    free(best);
    free(is_relevant);
    search_free(&search);
}
