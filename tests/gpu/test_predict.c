#define DEVICE "cuda"
#include "tests/support/runs/predict_cases.h"
