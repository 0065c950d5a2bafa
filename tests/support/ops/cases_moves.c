/* Cases of gather, scatter and convert. */
#include <inttypes.h>
#include <math.h>

#include "base/alloc.h"
#include "tests/support/ops/cases.h"

/* A third of the ids are the same, as for a common token, and the table's first and last rows both
 * occur. The caller frees the result. */
static int32_t *random_ids(int64_t rows, int64_t table_rows) {
    int32_t *ids = NEW(int32_t, rows + 1);
    for (int64_t row = 0; row < rows; row++) {
        int64_t any = random_below(random_at((uint64_t)table_rows, (uint64_t)row), table_rows);
        ids[row] = (int32_t)(row == 0       ? table_rows - 1
                             : row == 2     ? 0
                             : row % 3 == 1 ? table_rows / 2
                                            : any);
    }
    return ids;
}

static void gather_case(OpTest *test, TypePair types, RowShape shape, const char *options) {
    static const char *const NAMES[GATHER_TABLES] = {"words", "places", "kinds"};
    static const int64_t TABLE_ROWS[GATHER_TABLES] = {23, 5, 2};
    int64_t rows = shape.rows, width = shape.width;
    OP_CASE(test, rows * width, "gather %s %s", case_label(types, shape), options) {
        test->skewed = shape.skewed;
        Gather op = {.type = types.narrow,
                     .out_type = types.wide,
                     .rows = rows,
                     .width = width,
                     .table_stride = has(options, "strided") ? width + 8
                                     : has(options, "odd")   ? width + 1
                                                             : 0,
                     .out_stride = has(options, "strided") ? width + 16 : 0};
        for (int i = 0; i < GATHER_TABLES; i++) {
            if (!has(options, NAMES[i]))
                continue;
            int32_t *ids = random_ids(rows, TABLE_ROWS[i]);
            for (int64_t row = 1; has(options, "gaps") && row < rows; row += 3)
                ids[row] = -1;
            op.from[i].table =
                INPUT(test, NAMES[i], op.type, TABLE_ROWS[i], width, .stride = op.table_stride);
            op.from[i].ids = op_test_ints(test, "ids", ids, rows);
            free(ids);
        }
        op.out =
            OUTPUT(test, "out", op.out_type, rows, width, .stride = op.out_stride, .exact = true);
        op_gather(test->device, &op);
    }
}

static int by_id(const void *a, const void *b, void *context) {
    const int32_t *ids = context, first = *(const int32_t *)a, second = *(const int32_t *)b;
    return ids[first] != ids[second] ? ids[first] - ids[second] : first - second;
}

static void scatter_case(OpTest *test, DType type, DType table_type, RowShape shape,
                         int64_t table_rows, const char *options) {
    int64_t rows = shape.rows, width = shape.width;
    int32_t *ids = random_ids(rows, table_rows), *order = NEW(int32_t, rows + 1);
    for (int32_t row = 0; row < rows; row++)
        order[row] = row;
    qsort_r(order, (size_t)rows, sizeof *order, by_id, ids);

    OP_CASE(test, (rows + table_rows) * width, "scatter %s into %" PRId64 " %s",
            case_label((TypePair){type, table_type}, shape), table_rows, options) {
        test->skewed = shape.skewed;
        Scatter op = {.type = type,
                      .table_type = table_type,
                      .rows = rows,
                      .width = width,
                      .table_rows = table_rows,
                      .frozen_id = has(options, "frozen") ? 0 : -1,
                      .add = has(options, "add")};
        op.dy = INPUT(test, "dy", type, rows, width);
        op.lookup.ids = op_test_ints(test, "ids", ids, rows);
        op.lookup.order = op_test_ints(test, "order", order, rows);
        op.dtable =
            op_test_operand(test, (Operand){"dtable", table_type, table_rows, width,
                                            op.add ? ROLE_UPDATED : ROLE_OUTPUT, .typical = 1});
        op_scatter(test->device, &op);
    }
    free(ids);
    free(order);
}

static void scatter_cases(OpTest *test, DType type, DType table_type) {
    static const char *const OPTIONS[] = {"frozen", "add", "", "add frozen"};
    EACH(shape, ROW_SHAPES) {
        for (int i = 0; i < (shape->large ? 1 : COUNT_OF(OPTIONS)); i++)
            scatter_case(test, type, table_type, *shape, i < 2 ? 13 : 2, OPTIONS[i]);
    }
    scatter_case(test, type, table_type, (RowShape){.rows = 3001, .width = 16}, 30522, "frozen");
    scatter_case(test, type, table_type, (RowShape){.rows = 1023, .width = 12}, 32, "add");
    scatter_case(test, type, table_type, (RowShape){.rows = 3001, .width = 128}, 1, "");
}

static void convert_case(OpTest *test, DType from, DType to, int64_t count, const char *options) {
    /* These values test overflow, ties in rounding, and both ends of fp16's subnormal range. */
    static const float EDGES[] = {INFINITY,   -INFINITY, NAN,       65504,    65519,    65520,
                                  -1e30f,     0x1p-14f,  0x1p-24f,  0x1p-25f, 0x3p-25f, 0x1.002p0f,
                                  0x1.006p0f, 0x1.01p0f, 0x1.03p0f, 0};
    float edges[COUNT_OF(EDGES)];
    dtype_from_floats(from, EDGES, edges, COUNT_OF(EDGES));
    count = has(options, "edges") ? COUNT_OF(EDGES) : count;
    OP_CASE(test, count, "convert %s to %s %" PRId64 " %s", dtype_name(from), dtype_name(to), count,
            options) {
        test->skewed = has(options, "skewed");
        Convert op = {.from_type = from, .to_type = to, .count = count, .add = has(options, "add")};
        op.from = INPUT(test, "from", from, 1, count, .data = has(options, "edges") ? edges : NULL);
        op.to =
            op_test_operand(test, (Operand){"to", to, 1, count, op.add ? ROLE_UPDATED : ROLE_OUTPUT,
                                            .exact = true});
        op_convert(test->device, &op);
    }
}

void try_moves(OpTest *test) {
    static const char *const GATHERS[] = {"words places kinds", "words gaps", "words kinds strided",
                                          "places odd gaps"};
    EACH(types, TYPE_PAIRS) {
        EACH(shape, ROW_SHAPES) {
            for (int i = 0; i < (shape->large ? 1 : COUNT_OF(GATHERS)); i++)
                gather_case(test, *types, *shape, GATHERS[i]);
        }
        scatter_cases(test, types->narrow, types->wide);
        if (types->narrow != types->wide)
            scatter_cases(test, types->wide, types->narrow);
    }

    static const int64_t COUNTS[] = {0, 1, 37, 4096, 40003, 3000001};
    EACH_TYPE(from) {
        EACH_TYPE(to) {
            EACH(count, COUNTS) {
                convert_case(test, from, to, *count, "");
            }
            convert_case(test, from, to, 4096, "skewed");
            convert_case(test, from, to, 0, "edges");
        }
        EACH(count, COUNTS) {
            convert_case(test, from, DTYPE_F32, *count, "add");
        }
        convert_case(test, from, DTYPE_F32, 4096, "add skewed");
        convert_case(test, from, DTYPE_F32, 0, "add edges");
    }
}
