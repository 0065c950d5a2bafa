/* Any bytes as a pytorch_model.bin: they are refused, or every element lies within them. */
#include "base/containers.h"
#include "checkpoint/torch_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void check_bounds(const StoredTensor *tensor, int64_t file_size) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    ASSERT(tensor->offset >= 0 && tensor->count <= file_size);
    ASSERT(tensor->strided || last == tensor->count - 1);
    ASSERT(tensor->offset + (last + 1) * dtype_size(tensor->type) <= file_size);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const Mapping file = {bytes, (int64_t)size};
    Pickle pickle = {0};
    StoredTensor *tensors = NULL;
    Error error;
    if (!torch_file_list(file, (StoredTensor){.path = "input"}, &pickle, &tensors, &error))
        ASSERT(error.status == EXIT_BAD_INPUT);
    for (ptrdiff_t i = 0; i < arrlen(tensors); i++)
        if (tensors[i].readable && tensors[i].count > 0)
            check_bounds(&tensors[i], file.size);
    arrfree(tensors);
    pickle_free(&pickle);
    return 0;
}
