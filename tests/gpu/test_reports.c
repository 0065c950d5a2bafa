#define DEVICE "cuda"
#include "tests/support/report_cases.h"
