#define DEVICE "cuda"
#include "tests/support/resume_cases.h"
