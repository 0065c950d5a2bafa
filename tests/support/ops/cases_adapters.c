/* Cases of the thin matmuls of LoRA adapters. */
#include <inttypes.h>

#include "tests/support/check.h"
#include "tests/support/ops/cases.h"

typedef struct {
    RowShape shape;
    int32_t count;
    int64_t rank;
} AdapterShape;

static const AdapterShape SHAPES[] = {
    {{.rows = 0, .width = 64}, 1, 8},      {{.rows = 1, .width = 8}, 1, 1},
    {{.rows = 37, .width = 26}, 3, 3},     {{.rows = 9, .width = 64, .skewed = true}, 2, 8},
    {{.rows = 67, .width = 40}, 2, 5},     {{.rows = 33, .width = 72}, 3, 20},
    {{.rows = 19, .width = 1048}, 1, 16},  {{.rows = 3, .width = 531}, 1, 33},
    {{.rows = 4603, .width = 768}, 3, 16}, {{.rows = 601, .width = 4096}, 1, 64},
    {{.rows = 70001, .width = 8}, 1, 4},
};

static int64_t work_of(AdapterShape s) {
    return s.shape.rows * s.shape.width * s.count * s.rank / 4;
}

static const char *label_of(TypePair types, AdapterShape s) {
    return test_format("%s, %d of rank %" PRId64, case_label(types, s.shape), s.count, s.rank);
}

/* Transposed weights have columns of their own, as B does, and two of them leave a gap. */
static Adapters adapters_of(OpTest *test, DType type, AdapterShape s, bool transposed) {
    Adapters adapters = {type, s.count, s.rank, s.shape.width, .transposed = transposed};
    for (int i = 0; i < s.count; i++) {
        adapters.weights[i] = INPUT(test, "weight", type, s.rank, s.shape.width, .std = 0.1f);
        adapters.first_columns[i] = transposed ? (s.count == 2 ? 2 * i : i) * s.shape.width : 0;
    }
    return adapters;
}

static int64_t wide_columns(const Adapters *adapters) {
    return adapters->first_columns[adapters->count - 1] + adapters->width;
}

static void matmuls_case(OpTest *test, DType type, AdapterShape s, const char *options) {
    const int64_t rows = s.shape.rows;
    OP_CASE(test, work_of(s), "adapter_matmuls %s %s", label_of((TypePair){type, type}, s),
            options) {
        test->skewed = s.shape.skewed;
        AdapterMatmuls op = {.adapters = adapters_of(test, type, s, has(options, "transposed")),
                             .rows = rows,
                             .projection_scale = 2,
                             .gradient_scale = 0.25f,
                             .adds_to_gradients = has(options, "add")};
        const int64_t thin = thin_width(&op.adapters);
        op.wide_stride = wide_columns(&op.adapters) + (has(options, "strided") ? 8 : 0);
        op.wide =
            INPUT(test, "wide", type, rows, wide_columns(&op.adapters), .stride = op.wide_stride);
        if (has(options, "project"))
            op.projection = OUTPUT(test, "projection", type, rows, thin);
        if (has(options, "gradient"))
            op.thin = INPUT(test, "thin", type, rows, thin);
        for (int i = 0; op.thin && i < s.count; i++)
            op.gradients[i] = op.adds_to_gradients
                                  ? UPDATED(test, "gradient", type, s.rank, s.shape.width)
                                  : OUTPUT(test, "gradient", type, s.rank, s.shape.width);
        test->skewed = false;
        op.dropout = op_test_dropout(test, has(options, "dropout"), rows, 0);
        op.scratch =
            op_test_operand(test, (Operand){"scratch", DTYPE_F32, 1, adapter_scratch_bytes(&op) / 4,
                                            .role = ROLE_SCRATCH});
        op_adapter_matmuls(test->device, &op);
    }
}

static void expand_case(OpTest *test, TypePair types, AdapterShape s, bool drops) {
    const int64_t rows = s.shape.rows;
    OP_CASE(test, work_of(s), "adapter_expand %s%s", label_of(types, s), drops ? " dropout" : "") {
        test->skewed = s.shape.skewed;
        AdapterExpand op = {.adapters = adapters_of(test, types.narrow, s, false),
                            .rows = rows,
                            .scale = 0.5f,
                            .wide_type = types.wide};
        op.thin = INPUT(test, "thin", types.narrow, rows, thin_width(&op.adapters));
        op.wide = UPDATED(test, "wide", types.wide, rows, s.shape.width);
        op.dropout = op_test_dropout(test, drops, rows, 0);
        op_adapter_expand(test->device, &op);
    }
}

static void block_diagonal_case(OpTest *test, DType type, AdapterShape s) {
    OP_CASE(test, s.shape.width * s.rank, "block_diagonal %s",
            label_of((TypePair){type, type}, s)) {
        BlockDiagonal op = {.adapters = adapters_of(test, type, s, true)};
        op.rows = wide_columns(&op.adapters) + 3;
        op.out = OUTPUT(test, "out", type, op.rows, thin_width(&op.adapters), .exact = true);
        op_block_diagonal(test->device, &op);
    }
}

void try_adapters(OpTest *test) {
    static const char *const OPTIONS[] = {"project", "project dropout strided", "gradient",
                                          "gradient dropout add", "project gradient transposed"};
    EACH(shape, SHAPES) {
        EACH_TYPE(type) {
            EACH(options, OPTIONS)
            matmuls_case(test, type, *shape, *options);
            block_diagonal_case(test, type, *shape);
        }
        EACH(types, TYPE_PAIRS)
        expand_case(test, *types, *shape, shape->rank != 8);
    }
}
