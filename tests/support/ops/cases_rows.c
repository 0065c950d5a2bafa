/* Cases of the norms and activations. */
#include <math.h>

#include "tests/support/ops/cases.h"

typedef void RowCase(OpTest *test, TypePair types, RowShape shape, const char *options);

/* Runs each option on each shape. A large shape gets only the first option, or only the second when
 * the two types differ. */
static void try_each(OpTest *test, RowCase *run, int pairs, const char *const *options, int count) {
    for (const TypePair *types = TYPE_PAIRS; types < TYPE_PAIRS + pairs; types++)
        EACH(shape, ROW_SHAPES) {
            for (int i = 0; i < count; i++)
                if (!shape->large || i == (types->narrow != types->wide))
                    run(test, *types, *shape, options[i]);
        }
}

/* A row of one or two elements may have almost no variance, which would magnify rounding errors
 * without limit. */
static float epsilon_for(RowShape shape) {
    return shape.width <= 2 ? 0.25f : 1e-5f;
}

static void add_norm_case(OpTest *test, TypePair types, RowShape shape, const char *options) {
    int64_t rows = shape.rows, width = shape.width;
    OP_CASE(test, rows * width, "add_norm %s %s", case_label(types, shape), options) {
        test->skewed = shape.skewed;
        AddNorm op = {.type = types.narrow,
                      .sum_type = types.wide,
                      .rows = rows,
                      .width = width,
                      .dropout = op_test_dropout(test, has(options, "dropout"), rows, 0),
                      .rms = has(options, "rms"),
                      .epsilon = epsilon_for(shape)};
        bool over_x = has(options, "sum=x"), over_residual = has(options, "sum=residual");
        bool adds = over_x || has(options, "x");
        OperandRole role = !adds                     ? ROLE_INPUT
                           : over_x || over_residual ? ROLE_UPDATED
                                                     : ROLE_OUTPUT;
        /* A mean far from 0 exposes a variance that is computed as E[x^2] - E[x]^2. */
        op.sum =
            op_test_operand(test, (Operand){"sum", op.sum_type, rows, width, role, .exact = true,
                                            .mean = has(options, "offset") ? 24 : 0.5f});
        if (adds)
            op.x = over_x ? op.sum : INPUT(test, "x", op.sum_type, rows, width);
        if (over_residual || has(options, "residual"))
            op.residual = over_residual
                              ? op.sum
                              : INPUT(test, "residual", op.sum_type, rows, width, .mean = 0.5f);
        if (has(options, "bias"))
            op.bias = INPUT(test, "bias", op.type, 1, width);
        if (has(options, "gain")) {
            op.gain = INPUT(test, "gain", op.type, 1, width, .mean = 1, .std = 0.25f);
            op.stats = OUTPUT(test, "stats", DTYPE_F32, rows, 2);
        }
        if (has(options, "shift"))
            op.shift = INPUT(test, "shift", op.type, 1, width);
        if (has(options, "y"))
            op.y = OUTPUT(test, "y", op.type, rows, width, .typical = 1);
        op_add_norm(test->device, &op);
    }
}

void try_add_norm(OpTest *test) {
    static const char *const OPTIONS[] = {
        "sum=x bias dropout residual gain shift y",
        "x dropout sum=residual rms gain y",
        "x bias residual gain shift y",
        "x dropout gain y",
        "offset gain shift y",
        "rms gain shift y",
        "x bias residual gain",
        "x bias dropout sum=residual",
        "sum=x dropout",
    };
    try_each(test, add_norm_case, TYPE_PAIR_COUNT, OPTIONS, COUNT_OF(OPTIONS));
}

static void *column_gradient(OpTest *test, const char *name, DType type, RowShape shape,
                             const char *options) {
    return has(options, name)
               ? OUTPUT(test, name, type, 1, shape.width, .typical = sqrt((double)shape.rows))
               : NULL;
}

static void add_norm_backward_case(OpTest *test, TypePair types, RowShape shape,
                                   const char *options) {
    int64_t rows = shape.rows, width = shape.width;
    bool dsum_over_dy = has(options, "dsum=dy"), dx_over_dy = has(options, "dx=dy");
    bool dsum_in_place = has(options, "dsum=dsum_in");
    if (dsum_over_dy && types.narrow != types.wide)
        return;
    OP_CASE(test, rows * width, "add_norm_backward %s %s", case_label(types, shape), options) {
        test->skewed = shape.skewed;
        AddNormBackward op = {.type = types.narrow,
                              .sum_type = types.wide,
                              .rows = rows,
                              .width = width,
                              .rms = has(options, "rms"),
                              .dropout = op_test_dropout(test, has(options, "dropout"), rows, 0)};
        if (dsum_over_dy || dsum_in_place)
            op.dsum = UPDATED(test, "dsum", op.sum_type, rows, width, .typical = 1);
        else if (has(options, "dsum"))
            op.dsum = OUTPUT(test, "dsum", op.sum_type, rows, width, .typical = 1);
        if (dx_over_dy)
            op.dx = UPDATED(test, "dx", op.type, rows, width, .typical = 1);
        else if (has(options, "dx"))
            op.dx = OUTPUT(test, "dx", op.type, rows, width, .typical = 1);
        if (dsum_in_place || has(options, "dsum_in"))
            op.dsum_in = dsum_in_place ? op.dsum : INPUT(test, "dsum_in", op.sum_type, rows, width);
        op.dy = dsum_over_dy         ? op.dsum
                : dx_over_dy         ? op.dx
                : has(options, "dy") ? INPUT(test, "dy", op.type, rows, width, .mean = 0.125f)
                                     : NULL;
        if (op.dy) {
            AddNorm forward = {.type = op.type,
                               .sum_type = op.sum_type,
                               .rows = rows,
                               .width = width,
                               .rms = op.rms,
                               .epsilon = epsilon_for(shape)};
            op.sum = forward.sum =
                INPUT(test, "sum", op.sum_type, rows, width, .mean = 0.5f, .std = 1.5f);
            op.gain = forward.gain =
                INPUT(test, "gain", op.type, 1, width, .mean = 1, .std = 0.25f);
            op.stats = forward.stats = OUTPUT(test, "stats", DTYPE_F32, rows, 2);
            op_add_norm(test->device, &forward);
        }
        op.dbias = column_gradient(test, "dbias", op.type, shape, options);
        op.dgain = column_gradient(test, "dgain", op.type, shape, options);
        op.dshift = column_gradient(test, "dshift", op.type, shape, options);
        op_add_norm_backward(test->device, &op);
    }
}

void try_add_norm_backward(OpTest *test) {
    static const char *const OPTIONS[] = {
        "dsum=dy dropout dx dbias dgain dshift",
        "rms dsum=dsum_in dropout dx=dy dgain",
        "dy dsum_in dsum dx dbias dgain dshift",
        "dx=dy dgain dshift",
        "rms dy dsum",
        "dy dropout dbias dshift",
        "dsum_in dropout dx",
        "dsum=dsum_in dropout dx dbias",
    };
    try_each(test, add_norm_backward_case, TYPE_PAIR_COUNT, OPTIONS, COUNT_OF(OPTIONS));
}

/* Runs the forward and the backward op. When y overwrites x, the forward op runs last, unless the
 * backward op is meant to read y. */
static void activation_case(OpTest *test, TypePair types, RowShape shape, const char *options) {
    DType type = types.narrow;
    int64_t rows = shape.rows, width = shape.width;
    bool gated = has(options, "gated"), in_place = has(options, "y=x");
    int64_t x_width = gated ? 2 * width : width;
    OP_CASE(test, rows * width, "activation %s %s", case_label(types, shape), options) {
        test->skewed = shape.skewed;
        Activation op = {.type = type,
                         .kind = activation_kind_in(options),
                         .gated = gated,
                         .rows = rows,
                         .width = width,
                         .dropout = op_test_dropout(test, has(options, "dropout"), rows, 0),
                         .scale = has(options, "scale") ? 0.375f : 1};
        /* Large values reach the tails, where a naive formula overflows. Coarsely rounded ones hit
         * exactly 0. */
        void *x = op_test_operand(test, (Operand){in_place ? "y" : "x", type, rows, x_width,
                                                  in_place ? ROLE_UPDATED : ROLE_INPUT,
                                                  .std = has(options, "far") ? 60 : 2,
                                                  .step = has(options, "coarse") ? 0.25f : 0,
                                                  .typical = 1});
        op.x = x;
        op.bias = has(options, "bias") ? INPUT(test, "bias", type, 1, width) : NULL;

        ActivationBackward back = {.forward = op};
        bool over_dy = has(options, "dx=dy");
        back.dx =
            op_test_operand(test, (Operand){"dx", type, rows, x_width,
                                            over_dy ? ROLE_UPDATED : ROLE_OUTPUT, .typical = 1});
        back.dy = over_dy ? back.dx : INPUT(test, "dy", type, rows, width);
        back.dbias = column_gradient(test, "dbias", type, shape, options);
        op.y = in_place ? x : OUTPUT(test, "y", type, rows, width, .typical = 1);

        bool forward_first = has(options, "from-y");
        if (forward_first)
            op_activation(test->device, &op);
        op_activation_backward(test->device, &back);
        if (!forward_first)
            op_activation(test->device, &op);
    }
}

void try_activations(OpTest *test) {
    static const char *const OPTIONS[] = {
        "gelu bias dx=dy dbias",
        "gelu_new gated dropout scale",
        "relu dropout scale y=x from-y dx=dy",
        "relu gated coarse",
        "silu bias dropout dbias y=x",
        "tanh dbias",
    };
    try_each(test, activation_case, 3, OPTIONS, COUNT_OF(OPTIONS));

    static const char *const FEW_SHAPES[] = {
        "gelu far",        "gelu_new far",       "silu far",
        "tanh far",        "gelu gated",         "silu gated dropout",
        "tanh gated",      "gelu dropout scale", "gelu_new bias dbias",
        "relu bias dbias", "relu coarse",        "tanh bias dropout y=x dx=dy"};
    static const RowShape SHAPES[] = {{.rows = 21, .width = 37}, {.rows = 21, .width = 312}};
    EACH_TYPE(type) {
        EACH(shape, SHAPES) {
            EACH(options, FEW_SHAPES) {
                activation_case(test, (TypePair){type, type}, *shape, *options);
            }
        }
    }
}
