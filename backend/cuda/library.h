/* NVIDIA's libraries are loaded when a GPU is opened, so the program starts without them. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "base/error.h"

/* Loads lib<name>.so.<major> from the wheel's dependencies, the loader's path, the toolkit or pip's
 * other packages, for the life of the process. NULL, with the reason, when it is in none. */
void *library_open(const char *name, int major, Error *error);

/* The major version of cuBLASLt to load. It is the toolkit's, but a build with CUDA 12 takes 13 if
 * only that is installed and the driver runs it: the functions that we call are the same in both.
 */
int library_cublas_major(void);

/* Sets the function pointer at `function`. */
MUST_CHECK bool library_find(void *library, const char *symbol, void *function, Error *error);

/* The file that library_open loads, or "not found". The caller frees it. */
char *library_describe(const char *name, int major);

#ifdef __cplusplus
}
#endif
