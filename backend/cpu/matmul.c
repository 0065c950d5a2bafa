/* Matmuls, in which each thread takes a block of the result, and column sums. */
#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/tile.h"
#include "backend/cpu/vector.h"
#include "base/system/threads.h"

/* Each block packs its own rows of a and columns of b, so large square blocks waste least, while
 * many cores need many blocks. */
enum { LONGEST_SIDE = 768, SHORTEST_SIDE = 128, ENOUGH_BLOCKS = 16, SIDE_STEP = 16 };

typedef struct {
    const Matmul *op;
    int64_t height, width; /* of a block */
} BlockedMatmul;

static BlockedMatmul cut_into_blocks(const Matmul *op) {
    int64_t down = ceil_div(op->m, LONGEST_SIDE), across = ceil_div(op->n, LONGEST_SIDE);
    while (down * across < ENOUGH_BLOCKS &&
           max64(op->m / down, op->n / across) >= 2 * (int64_t)SHORTEST_SIDE)
        *(op->m / down > op->n / across ? &down : &across) *= 2;
    return (BlockedMatmul){op, round_up(ceil_div(op->m, down), SIDE_STEP),
                           round_up(ceil_div(op->n, across), SIDE_STEP)};
}

/* The [rows, columns] at (top, left) of an operand, which may be stored transposed. */
static Tile load_operand(float **room, DType type, const void *matrix, int64_t stride,
                         bool transposed, int64_t top, int64_t left, int64_t rows,
                         int64_t columns) {
    if (!transposed)
        return tile_load(tile_take(room, rows, columns), type, matrix, top * stride + left, stride);
    return tile_transposed(
        tile_load(tile_take(room, columns, rows), type, matrix, left * stride + top, stride));
}

/* OpenBLAS likes long runs of k, but 16-bit operands need room to be widened in. */
static int64_t depth_of(const Matmul *op) {
    return min64(op->type == DTYPE_F32 ? 1024 : 256, max64(op->k, op->low_rank.rank));
}

/* Writes or adds the op's a b to the block `c`, which is at (top, left) of the result. */
static void multiply_into(Tile c, const Matmul *op, int64_t top, int64_t left, float *room) {
    int64_t a_stride = stride_or(op->a_stride, op->a_transposed ? op->m : op->k);
    int64_t b_stride = stride_or(op->b_stride, op->b_transposed ? op->k : op->n);
    int64_t depth = depth_of(op);
    for (int64_t done = 0; done < op->k; done += depth) {
        int64_t k = min64(depth, op->k - done);
        float *operands = room;
        Tile a = load_operand(&operands, op->type, op->a, a_stride, op->a_transposed, top, done,
                              c.rows, k);
        Tile b = load_operand(&operands, matmul_b_type(op->type), op->b, b_stride, op->b_transposed,
                              done, left, k, c.columns);
        tile_multiply(c, op->scale, a, b, op->add || done > 0);
    }
}

static void multiply_block(void *context, int64_t block, int thread) {
    const BlockedMatmul *blocked = context;
    const Matmul *op = blocked->op;
    int64_t across = ceil_div(op->n, blocked->width);
    int64_t top = block / across * blocked->height, left = block % across * blocked->width;
    int64_t m = min64(blocked->height, op->m - top), n = min64(blocked->width, op->n - left);
    int64_t c_stride = stride_or(op->c_stride, op->n), corner = top * c_stride + left;

    float *room = thread_floats(m * n + (m + n) * max64(depth_of(op), 1));
    Tile c = (op->add ? tile_load : tile_for)(tile_take(&room, m, n), op->out_type, op->c, corner,
                                              c_stride);
    for (int64_t row = 0; op->residual && row < m; row++)
        load_floats(DTYPE_F32, op->residual, corner + row * c_stride, tile_row(c, row), n);
    if (op->k == 0 && !op->add)
        for (int64_t row = 0; row < m; row++)
            vector_fill(tile_row(c, row), 0, n);

    const Matmul low_rank = matmul_of_low_rank(*op);
    multiply_into(c, op, top, left, room);
    multiply_into(c, &low_rank, top, left, room);

    const float *bias = view_floats(matmul_bias_type(op->type), op->bias, left, room, n);
    for (int64_t row = 0; bias && row < m; row++)
        vector_add(tile_row(c, row), bias, n);
    tile_store(c, op->out_type, op->c, corner, c_stride);
}

void cpu_matmul(const Matmul *op) {
    if (op->m == 0 || op->n == 0)
        return;
    BlockedMatmul blocked = cut_into_blocks(op);
    threads_run(ceil_div(op->m, blocked.height) * ceil_div(op->n, blocked.width), multiply_block,
                &blocked);
}

static void sum_rows(const void *args, RowBlock *block) {
    const ColumnSum *op = args;
    int64_t width = op->width, stride = stride_or(op->stride, width);
    float *room = thread_floats(width);
    for (int64_t row = block->first; row < block->end; row++)
        vector_add(block->column_sums[0], view_floats(op->type, op->x, row * stride, room, width),
                   width);
}

void cpu_column_sum(const ColumnSum *op) {
    rows_run(
        &(RowJob){op->rows, op->width, sum_rows, op, .type = op->type, .column_sums = {op->sums}});
}
