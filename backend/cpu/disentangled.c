/* A square of scores spans fewer than twice its side in distances. One matmul gives the products of
 * its queries, or of its keys, with that window of a table, and each score picks its own. */
#include "backend/cpu/disentangled.h"

#include "backend/cpu/vector.h"

typedef enum { CONTENT_TO_POSITION, POSITION_TO_CONTENT, TERM_COUNT } Term;

/* One term of one square of the scores. */
typedef struct {
    Term term;
    int64_t query, key; /* its first */
    int64_t queries, keys;
} Square;

static int64_t count_squares(Tile scores) {
    return TERM_COUNT * ceil_div(scores.rows, DISENTANGLED_SIDE) *
           ceil_div(scores.columns, DISENTANGLED_SIDE);
}

static Square square_at(Tile scores, int64_t number) {
    const int64_t across = ceil_div(scores.columns, DISENTANGLED_SIDE);
    const int64_t query = number / TERM_COUNT / across * DISENTANGLED_SIDE,
                  key = number / TERM_COUNT % across * DISENTANGLED_SIDE;
    return (Square){(Term)(number % TERM_COUNT), query, key,
                    min64(DISENTANGLED_SIDE, scores.rows - query),
                    min64(DISENTANGLED_SIDE, scores.columns - key)};
}

static Tile table_of(const DisentangledTiles *x, Term term) {
    return term == CONTENT_TO_POSITION ? x->position_keys : x->position_queries;
}

/* The square's queries or keys. */
static Tile content_of(const DisentangledTiles *x, Square s) {
    return s.term == CONTENT_TO_POSITION ? tile_rows(x->q, s.query, s.queries)
                                         : tile_rows(x->k, s.key, s.keys);
}

static Tile window_of(const DisentangledTiles *x, Square s) {
    return tile_rows(table_of(x, s.term), x->q.rows - s.query - s.queries + s.key,
                     s.queries + s.keys - 1);
}

/* Where the score of the square's query i and key j lies among content_of times window_of. */
static float *product_at(Tile products, Square s, int64_t i, int64_t j) {
    return tile_row(products, s.term == CONTENT_TO_POSITION ? i : j) + j - i + s.queries - 1;
}

void disentangled_add_scores(Tile scores, float scale, const DisentangledTiles *x, float *room) {
    for (int64_t number = 0; number < count_squares(scores); number++) {
        const Square s = square_at(scores, number);
        if (table_of(x, s.term).rows == 0)
            continue;
        const Tile content = content_of(x, s), window = window_of(x, s);
        const Tile products = tile_take(&(float *){room}, content.rows, window.rows);
        tile_multiply(products, scale, content, tile_transposed(window), false);
        for (int64_t i = 0; i < s.queries; i++)
            for (int64_t j = 0; j < s.keys; j++)
                tile_row(scores, s.query + i)[s.key + j] += *product_at(products, s, i, j);
    }
}

void disentangled_backward(Tile dscores, float scale, const DisentangledTiles *x,
                           const DisentangledTiles *dx, float *room) {
    for (int64_t number = 0; number < count_squares(dscores); number++) {
        const Square s = square_at(dscores, number);
        if (table_of(x, s.term).rows == 0)
            continue;
        const Tile content = content_of(x, s), window = window_of(x, s);
        const Tile dproducts = tile_take(&(float *){room}, content.rows, window.rows);
        vector_fill(dproducts.at, 0, content.rows * window.rows);
        for (int64_t i = 0; i < s.queries; i++)
            for (int64_t j = 0; j < s.keys; j++)
                *product_at(dproducts, s, i, j) = tile_row(dscores, s.query + i)[s.key + j];
        tile_multiply(content_of(dx, s), scale, dproducts, window, true);
        tile_multiply(window_of(dx, s), scale, tile_transposed(dproducts), content, true);
    }
}
