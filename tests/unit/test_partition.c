/* Properties of partitions, on seeded random spans. */
#include "base/alloc.h"
#include "base/random.h"
#include "tests/support/check.h"
#include "zero/partition.h"

enum { SEEDS = 150, MOST_SPANS = 10, MOST_TENSORS = 8, MOST_OWNERS = 4096 };

typedef struct {
    Span spans[MOST_SPANS];
    Tensor tensors[MOST_SPANS][MOST_TENSORS];
    int count;
} Spans;

/* From 1 to 2^bits, with each order of magnitude about as likely. */
static int64_t draw(uint64_t *key, int bits) {
    *key = random_at(*key, 0);
    return 1 + random_below(*key >> 8, (int64_t)1 << random_below(*key, bits + 1));
}

static Span random_span(uint64_t key, Tensor *tensors) {
    Span span = {.tensors = tensors, .tensor_count = (int)draw(&key, 3)};
    for (int i = 0; i < span.tensor_count; i++) {
        Tensor *tensor = &tensors[i];
        *tensor = (Tensor){.offset = span.count, .rows = draw(&key, 13)};
        tensor->columns = draw(&key, 16);
        tensor->vector = tensor->rows == 1;
        span.count += tensor->rows * tensor->columns + draw(&key, 7) - 1;
    }
    span.count = round_up(span.count, SPAN_ALIGNMENT);
    return span;
}

typedef void Property(const Partition *partition, RuleKind rule);

static void for_each_partition(Property *check) {
    static const int edges[] = {1, 2, 3, MOST_OWNERS - 1, MOST_OWNERS};
    for (int seed = 0; seed < SEEDS; seed++) {
        uint64_t key = (uint64_t)seed;
        Spans model = {.count = 1 + seed % MOST_SPANS};
        /* Shapes repeat, as layers do. */
        for (int s = 0; s < model.count; s++)
            model.spans[s] =
                random_span(random_at((uint64_t)seed, (uint64_t)draw(&key, 3)), model.tensors[s]);
        const int owners = seed < COUNT_OF(edges) ? edges[seed] : (int)draw(&key, 12);
        const RuleKind rule = (RuleKind)(seed % (RULE_ADAGRAD + 1));
        Partition *partition = partition_new(model.spans, model.count, owners, rule);
        check(partition, rule);
        partition_free(partition);
    }
}

static int by_place(const void *a, const void *b) {
    const Range *x = &((const Shard *)a)->range, *y = &((const Shard *)b)->range;
    return x->first != y->first ? (x->first > y->first) - (x->first < y->first)
                                : (x->count > y->count) - (x->count < y->count);
}

/* In order of place, the shards must tile the span and list just the chunks that it is cut into. */
static void check_tiling(const Partition *partition, RuleKind rule) {
    Shard *shards = NEW(Shard, partition->owners);
    int64_t square = 0;
    for (int s = 0; s < partition->span_count; s++) {
        int32_t count, next = 0;
        Chunk *chunks = chunks_cut(&partition->spans[s], &count);
        for (int rank = 0; rank < partition->owners; rank++)
            shards[rank] = partition_shard(partition, s, rank);
        qsort(shards, (size_t)partition->owners, sizeof *shards, by_place);

        int64_t element = 0;
        for (const Shard *shard = shards; shard < shards + partition->owners; shard++) {
            CHECK_INT(shard->range.first, element);
            CHECK(shard->range.count >= 0 && next + shard->run.count <= count);
            CHECK(shard->run.count == 0 || shard->square == square);
            element += shard->range.count;
            for (int32_t i = 0; i < shard->run.count; i++, next++, square++) {
                const Chunk *chunk = &shard->run.chunks[i];
                CHECK(chunk->offset == chunks[next].offset && chunk->count == chunks[next].count);
                CHECK(chunk->offset >= shard->range.first &&
                      chunk->offset + chunk->count <= element);
            }
        }
        CHECK_INT(element, partition->spans[s].count);
        CHECK_INT(next, count);
        free(chunks);
    }
    CHECK_INT(square, partition->chunk_count);
    free(shards);
}

TEST(every_element_and_chunk_has_one_owner) {
    for_each_partition(check_tiling);
}

static void check_whole_tensors(const Partition *partition, RuleKind rule) {
    for (int s = 0; rule_passes(rule) > 1 && s < partition->span_count; s++)
        for (int rank = 0; rank < partition->owners; rank++) {
            const ChunkRun run = partition_shard(partition, s, rank).run;
            CHECK(run.count == 0 || run.chunks[0].first_row == 0);
        }
}

TEST(a_rule_of_several_passes_divides_no_tensor) {
    for_each_partition(check_whole_tensors);
}

/* The most elements that must stay together, with the gap after them. */
static int64_t largest_piece(const Span *span, RuleKind rule) {
    int32_t count;
    Chunk *chunks = chunks_cut(span, &count);
    int64_t largest = 0, end = span->count;
    for (int32_t i = count; i-- > 0;)
        if (rule_passes(rule) == 1 || chunks[i].first_row == 0) {
            largest = max64(largest, end - chunks[i].offset);
            end = chunks[i].offset;
        }
    free(chunks);
    return largest;
}

/* Each end of a shard is within half a piece of its ideal place, and as the largest shard goes to
 * the lightest owner, the differences do not add up over spans. */
static void check_balance(const Partition *partition, RuleKind rule) {
    int64_t piece = 0, least = INT64_MAX, most = 0;
    for (int s = 0; s < partition->span_count; s++)
        piece = max64(piece, largest_piece(&partition->spans[s], rule));
    for (int rank = 0; rank < partition->owners; rank++) {
        int64_t load = 0;
        for (int s = 0; s < partition->span_count; s++)
            load += partition_shard(partition, s, rank).range.count;
        least = min64(least, load);
        most = max64(most, load);
    }
    CHECK(most - least <= 2 * (piece + 1));
}

TEST(loads_differ_by_at_most_two_pieces) {
    for_each_partition(check_balance);
}
