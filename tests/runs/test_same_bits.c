#define DEVICE "cpu"
#include "tests/support/same_bits_cases.h"
