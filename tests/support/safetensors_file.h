/* Writes safetensors files for tests, sound or not. */
#pragma once

#include <stddef.h>

/* Returns `path`. */
const char *test_write_safetensors(const char *path, const char *header, const void *data,
                                   size_t bytes);
