/* The last lines of a run, which name what it wrote. */
#pragma once

#include "run/run.h"

/* Only rank 0 calls it, once every file is written. */
void output_list_written(const Run *run);
