#include "backend/cuda/library.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <string.h>

#include "base/alloc.h"
#include "base/folder.h"

#define PIP_FOLDERS "/lib/python3*/*-packages/nvidia/*/lib"
#define BESIDE_OUR_PACKAGE "/ballast_trainer-*.dist-info/../nvidia/*/lib"

/* In order of preference: a pattern, under the folder that a variable names if there is one. */
static const struct {
    const char *variable, *pattern;
} PLACES[] = {
    {"CUDA_HOME", "/lib*"},          {NULL, "/usr/local/cuda*/lib64"},
    {NULL, "/opt/cuda/lib64"},       {"VIRTUAL_ENV", PIP_FOLDERS},
    {"CONDA_PREFIX", "/lib"},        {"CONDA_PREFIX", PIP_FOLDERS},
    {"HOME", "/.local" PIP_FOLDERS}, {NULL, "/usr/local" PIP_FOLDERS},
    {NULL, "/usr" PIP_FOLDERS},
};

static void *open_under(const char *root, const char *folders, const char *file) {
    char *pattern = xformat("%s%s/%s", root, folders, file);
    void *library = NULL;
    glob_t found = {0};
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && !library; i++)
            library = dlopen(found.gl_pathv[i], RTLD_LAZY);
    globfree(&found);
    free(pattern);
    return library;
}

/* If pip installed this program, the packages that it put beside it. They come before the loader's
 * path because they are the versions that the wheel asked for. */
static void *open_wheel_dependency(const char *file) {
    const Path prefix = path_parent(path_parent(path_resolve("/proc/self/exe").text).text);
    void *library = open_under(prefix.text, "/lib*/python3*/*-packages" BESIDE_OUR_PACKAGE, file);
    return library ? library : open_under(prefix.text, BESIDE_OUR_PACKAGE, file); /* --target */
}

void *library_open(const char *name, int major, Error *error) {
    char *file = xformat("lib%s.so.%d", name, major);
    void *library = open_wheel_dependency(file);
    if (!library)
        library = dlopen(file, RTLD_LAZY);
    if (!library)
        input_error(error, "%s; install it, or add its folder to LD_LIBRARY_PATH", dlerror());
    for (int i = 0; i < COUNT_OF(PLACES) && !library; i++) {
        const char *root = PLACES[i].variable ? getenv(PLACES[i].variable) : "";
        if (root)
            library = open_under(root, PLACES[i].pattern, file);
    }
    free(file);
    return library;
}

int library_cublas_major(void) {
    const int own = CUDART_VERSION / 1000;
    int driver = 0;
    Error absent;
    if (own != 12 || library_open("cublasLt", own, &absent))
        return own;
    const bool runs_13 = cudaDriverGetVersion(&driver) == cudaSuccess && driver >= 13000;
    return runs_13 && library_open("cublasLt", 13, &absent) ? 13 : own;
}

bool library_find(void *library, const char *symbol, void *function, Error *error) {
    void *address = dlsym(library, symbol);
    if (!address)
        return input_error(error, "%s; install a newer version of that library", dlerror());
    memcpy(function, &address, sizeof address);
    return true;
}

char *library_describe(const char *name, int major) {
    Error error;
    void *library = library_open(name, major, &error);
    const struct link_map *map;
    char *path =
        library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? realpath(map->l_name, NULL) : NULL;
    return path ? path : xstrdup("not found");
}
