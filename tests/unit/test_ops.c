/* Each CPU op against the fp64 reference. */
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "tests/support/check.h"
#include "tests/support/op_cases.h"
#include "tests/support/op_reference.h"

/* The reference takes a minute over the largest cases, so they wait for BALLAST_ALL_CASES=1. */
static Trial against_reference(void) {
    return trial_open(cpu_open(), reference_open(),
                      getenv("BALLAST_ALL_CASES") ? INT64_MAX : 1 << 20);
}

TEST_EACH_FAMILY(against_reference)
