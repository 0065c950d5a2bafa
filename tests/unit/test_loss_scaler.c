#include "tests/support/check.h"
#include "training/loss_scaler.h"

static const ScalerSettings SMALL = {
    .initial_power = 3, .window = 2, .hysteresis = 2, .min_scale = 2};

/* The scale after each step, where 'x' is an overflow. */
static const char *scales(ScalerSettings settings, const char *steps) {
    LossScaler scaler = scaler_start(&settings);
    const char *all = test_format("%g:", scaler.scale);
    for (; *steps; steps++) {
        if (!scaler_update(&scaler, *steps == 'x'))
            return test_format("%s floor", all);
        all = test_format("%s %g", all, scaler.scale);
    }
    return all;
}

TEST(the_first_doubling_takes_a_step_more_than_the_window) {
    CHECK_TEXT(scales(SMALL, "......."), "8: 8 8 16 16 32 32 64");
    CHECK_TEXT(scales(SMALL, "..x..."), "8: 8 8 8 8 8 16");
}

TEST(patience_returns_only_with_a_doubling) {
    CHECK_TEXT(scales(SMALL, "x.x.x"), "8: 8 8 4 4 2");
    CHECK_TEXT(scales(SMALL, "x...xx"), "8: 8 8 8 16 16 8");
}

TEST(consecutive_hysteresis_forgives_at_once) {
    ScalerSettings settings = SMALL;
    settings.consecutive = true;
    CHECK_TEXT(scales(settings, "x.x.xx"), "8: 8 8 8 8 8 4");
}

TEST(overflow_at_the_floor_is_reported) {
    CHECK_TEXT(scales(SMALL, "xxxx"), "8: 8 4 2 floor");
    ScalerSettings settings = SMALL;
    settings.min_scale = 3;
    CHECK_TEXT(scales(settings, "xxxx"), "8: 8 4 3 floor");
}

TEST(a_fixed_scale_never_moves) {
    ScalerSettings settings = SMALL;
    settings.fixed_scale = 1;
    CHECK_TEXT(scales(settings, "xxx..."), "1: 1 1 1 1 1 1");
}

TEST(defaults) {
    CHECK_TEXT(scales(scaler_defaults(), "xx"), "65536: 65536 32768");
}
