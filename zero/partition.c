#include "zero/partition.h"

#include <string.h>

#include "base/containers.h"

static bool same_shape(const Span *a, const Span *b) {
    if (a->tensor_count != b->tensor_count || a->count != b->count)
        return false;
    for (int i = 0; i < a->tensor_count; i++) {
        const Tensor *x = &a->tensors[i], *y = &b->tensors[i];
        if (x->offset != y->offset || x->rows != y->rows || x->columns != y->columns ||
            x->vector != y->vector || x->decays != y->decays || x->rate_scale != y->rate_scale)
            return false;
    }
    return true;
}

/* A model's layers are alike, so even a huge one needs only a few layers' worth of chunks. */
static void find_chunks(Partition *partition, int span) {
    SpanShards *cut = &partition->cuts[span];
    for (int other = span - 1; other >= 0; other--)
        if (same_shape(&partition->spans[span], &partition->spans[other])) {
            cut->table_start = partition->cuts[other].table_start;
            cut->chunk_count = partition->cuts[other].chunk_count;
            return;
        }
    Chunk *chunks = chunks_cut(&partition->spans[span], &cut->chunk_count);
    cut->table_start = partition->table_count;
    partition->table_count += cut->chunk_count;
    memcpy(arraddnptr(partition->table, cut->chunk_count), chunks,
           sizeof *chunks * (size_t)cut->chunk_count);
    free(chunks);
}

typedef struct {
    int64_t size;
    int index;
} Sized;

static int by_size(const void *a, const void *b) {
    const Sized *x = a, *y = b;
    return x->size != y->size ? (x->size > y->size) - (x->size < y->size) : x->index - y->index;
}

/* Cuts a span into near-equal pieces, and gives the largest to the owner that has least so far. */
static void assign_shards(Partition *partition, int span, bool whole_tensors, Sized *loads) {
    SpanShards *cut = &partition->cuts[span];
    const Chunk *chunks = partition->table + cut->table_start;
    const int64_t count = partition->spans[span].count;
    const int owners = partition->owners;
    Range *ranges = NEW(Range, owners), *runs = NEW(Range, owners);
    Sized *pieces = NEW(Sized, owners);

    int64_t chunk = 0, element = 0;
    for (int i = 0; i < owners; i++) {
        ranges[i].first = element;
        runs[i].first = chunk;
        while (chunk < cut->chunk_count) {
            int64_t next = chunk + (whole_tensors ? chunks[chunk].tensor.chunk_count : 1);
            int64_t end = next < cut->chunk_count ? chunks[next].offset : count;
            if ((element + end) / 2 > count * (i + 1) / owners)
                break;
            chunk = next;
            element = end;
        }
        ranges[i].count = element - ranges[i].first;
        runs[i].count = chunk - runs[i].first;
        pieces[i] = (Sized){-ranges[i].count, i};
    }

    qsort(pieces, (size_t)owners, sizeof *pieces, by_size);
    qsort(loads, (size_t)owners, sizeof *loads, by_size);
    cut->ranges = NEW(Range, owners);
    cut->runs = NEW(Range, owners);
    for (int i = 0; i < owners; i++) {
        cut->ranges[loads[i].index] = ranges[pieces[i].index];
        cut->runs[loads[i].index] = runs[pieces[i].index];
        loads[i].size += ranges[pieces[i].index].count;
    }
    free(pieces);
    free(runs);
    free(ranges);
}

Partition *partition_new(const Span *spans, int span_count, int owners, RuleKind rule) {
    Partition *partition = NEW(Partition, 1);
    *partition = (Partition){.spans = spans,
                             .span_count = span_count,
                             .owners = owners,
                             .cuts = NEW(SpanShards, span_count)};
    Sized *loads = NEW(Sized, owners);
    for (int i = 0; i < owners; i++)
        loads[i].index = i;
    for (int span = 0; span < span_count; span++) {
        find_chunks(partition, span);
        partition->cuts[span].square_start = partition->chunk_count;
        partition->chunk_count += partition->cuts[span].chunk_count;
        assign_shards(partition, span, rule_passes(rule) > 1, loads);
    }
    free(loads);
    return partition;
}

void partition_free(Partition *partition) {
    if (!partition)
        return;
    for (int span = 0; span < partition->span_count; span++) {
        free(partition->cuts[span].ranges);
        free(partition->cuts[span].runs);
    }
    arrfree(partition->table);
    free(partition->cuts);
    free(partition);
}

Shard partition_shard(const Partition *partition, int span, int rank) {
    const SpanShards *cut = &partition->cuts[span];
    const int owner = partition->owners > 1 ? rank : 0;
    const Range range = cut->ranges[owner], run = cut->runs[owner];
    return (Shard){
        .span = &partition->spans[span],
        .range = range,
        .run = {partition->table + cut->table_start + run.first, (int32_t)run.count, range.first},
        .square = cut->square_start + run.first,
    };
}
