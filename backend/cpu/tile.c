#include "backend/cpu/tile.h"

#include <cblas.h>

#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"
#include "base/error.h"

/* Ends the threads that OpenBLAS starts as it loads. Its serial builds lack the function. */
__attribute__((weak)) int blas_thread_shutdown_(void);

void tiles_start(void) {
    openblas_set_num_threads(1);
    if (blas_thread_shutdown_)
        blas_thread_shutdown_();
}

Tile tile_for(Tile room, DType type, const void *matrix, int64_t index, int64_t stride) {
    /* A sanitizer cannot see what OpenBLAS touches, but it sees our copies. */
    if (type == DTYPE_F32 && !SANITIZED) {
        room.at = dtype_at(type, matrix, index);
        room.stride = stride;
    }
    return room;
}

Tile tile_load(Tile room, DType type, const void *matrix, int64_t index, int64_t stride) {
    Tile tile = tile_for(room, type, matrix, index, stride);
    if (tile.at == room.at)
        for (int64_t row = 0; row < tile.rows; row++)
            load_floats(type, matrix, index + row * stride, tile_row(tile, row), tile.columns);
    return tile;
}

void tile_store(Tile tile, DType type, void *matrix, int64_t index, int64_t stride) {
    if (tile.at != dtype_at(type, matrix, index))
        for (int64_t row = 0; row < tile.rows; row++)
            store_floats(type, matrix, index + row * stride, tile_row(tile, row), tile.columns);
}

static blasint blas_size(int64_t size) {
    ASSERT(size > 0 && size <= INT32_MAX);
    return (blasint)size;
}

void tile_multiply(Tile c, float scale, Tile a, Tile b, bool add) {
    cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                b.transposed ? CblasTrans : CblasNoTrans, blas_size(c.rows), blas_size(c.columns),
                blas_size(a.transposed ? a.rows : a.columns), scale, a.at, blas_size(a.stride),
                b.at, blas_size(b.stride), add ? 1 : 0, c.at, blas_size(c.stride));
}
