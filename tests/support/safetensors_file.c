#include "tests/support/safetensors_file.h"

#include <string.h>

#include "tests/support/check.h"

const char *test_write_safetensors(const char *path, const char *header, const void *data,
                                   size_t bytes) {
    uint64_t length = strlen(header);
    FILE *file = fopen(test_write(path, ""), "wb");
    CHECK(file);
    bool written = fwrite(&length, sizeof length, 1, file) == 1 && fputs(header, file) >= 0 &&
                   fwrite(data, 1, bytes, file) == bytes;
    CHECK(fclose(file) == 0 && written);
    return path;
}
