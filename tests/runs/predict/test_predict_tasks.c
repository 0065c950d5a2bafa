#define DEVICE "cpu"
#include "tests/support/runs/predict_cases.h"
