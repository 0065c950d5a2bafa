#define DEVICE "cuda"
#include "tests/support/same_bits_cases.h"
