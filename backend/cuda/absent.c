/* Takes the place of this folder in a build without CUDA. */
#include "backend/cuda/open.h"

#include "base/alloc.h"

Device *cuda_open(Error *error) {
    input_error(error, "this build has no CUDA; install the CUDA toolkit and run make again");
    return NULL;
}

int cuda_gpu_count(void) {
    return 0;
}

char *cuda_describe_build(void) {
    return xstrdup("no CUDA");
}
