/* The ops that move data: rows out of tables and back, and arrays between types. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

static void gather_rows(const void *args, RowBlock *block) {
    const Gather *op = args;
    int64_t width = op->width, stride = stride_or(op->table_stride, width);
    float *sum = thread_floats(2 * width), *room = sum + width;
    for (int64_t row = block->first; row < block->end; row++) {
        vector_fill(sum, 0, width);
        for (int i = 0; i < GATHER_TABLES; i++)
            if (op->from[i].table && op->from[i].ids[row] >= 0) {
                int64_t at = op->from[i].ids[row] * stride;
                vector_add(sum, view_floats(op->type, op->from[i].table, at, room, width), width);
            }
        store_floats(op->out_type, op->out, row * stride_or(op->out_stride, width), sum, width);
    }
}

void cpu_gather(const Gather *op) {
    rows_run(&(RowJob){.rows = op->rows, .width = op->width, .run = gather_rows, .op = op});
}

/* The first place in the order whose id is at least `id`. */
static int64_t place_of(const Scatter *op, int64_t id) {
    int64_t low = 0, high = op->rows;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (op->lookup.ids[op->lookup.order[middle]] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void scatter_rows(const void *args, RowBlock *block) {
    const Scatter *op = args;
    const int32_t *ids = op->lookup.ids, *order = op->lookup.order;
    int64_t width = op->width, end = place_of(op, block->first);
    float *sum = thread_floats(2 * width), *room = sum + width;
    for (int64_t id = block->first; id < block->end; id++) {
        int64_t first = end, at = id * width;
        while (end < op->rows && ids[order[end]] == id)
            end++;
        if (first == end || id == op->frozen_id) {
            if (!op->add)
                memset(dtype_at(op->table_type, op->dtable, at), 0,
                       (size_t)(width * dtype_size(op->table_type)));
            continue;
        }
        vector_fill(sum, 0, width);
        for (int64_t place = first; place < end; place++)
            vector_add(sum, view_floats(op->type, op->dy, order[place] * width, room, width),
                       width);
        if (op->add)
            vector_add(sum, view_floats(op->table_type, op->dtable, at, room, width), width);
        store_floats(op->table_type, op->dtable, at, sum, width);
    }
}

void cpu_scatter(const Scatter *op) {
    rows_run(&(RowJob){.rows = op->table_rows, .width = op->width, .run = scatter_rows, .op = op});
}

static void convert_elements(const void *args, RowBlock *block) {
    enum { PIECE = 2048 };
    const Convert *op = args;
    float *room = thread_floats(PIECE);
    for (int64_t at = block->first; at < block->end; at += PIECE) {
        int64_t count = min64(PIECE, block->end - at);
        const float *from = view_floats(op->from_type, op->from, at, room, count);
        if (op->add)
            vector_add((float *)op->to + at, from, count);
        else
            store_floats(op->to_type, op->to, at, from, count);
    }
}

void cpu_convert(const Convert *op) {
    rows_run(&(RowJob){.rows = op->count, .width = 1, .run = convert_elements, .op = op});
}
