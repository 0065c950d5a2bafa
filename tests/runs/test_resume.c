#define DEVICE "cpu"
#include "tests/support/resume_cases.h"
