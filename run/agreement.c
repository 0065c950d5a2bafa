/* Each rank describes its run in a fingerprint, and compares that with rank 0's. */
#include "run/agreement.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "base/containers.h"
#include "config/key.h"
#include "run/fingerprint.h"

enum { SAMPLED_WEIGHTS = 256 }; /* of each tensor */

static bool add_model(Fingerprint *fingerprint, const Run *run, const WeightSource *source,
                      Error *error) {
    Mapping file;
    if (!file_map(run->folder->config_path, &file, error))
        return false;
    fingerprint_add(fingerprint, "the checksum of the model's config.json", "%08lx",
                    crc32_z(0, file.bytes, (size_t)file.size));
    file_unmap(&file);

    uLong sum = 0;
    for (int span = 0; source && span < run->model->span_count; span++)
        for (int t = 0; t < run->model->spans[span].tensor_count; t++) {
            const Tensor *tensor = &run->model->spans[span].tensors[t];
            const int64_t count = min64(SAMPLED_WEIGHTS, tensor->rows * tensor->columns);
            float values[SAMPLED_WEIGHTS];
            if (!weight_source_read(source, span, t, 0, count, values, error))
                return false;
            sum = crc32_z(sum, (const void *)values, (size_t)count * sizeof *values);
        }
    fingerprint_add(fingerprint, "the checksum of the model's weights", "%08lx", sum);
    return true;
}

static void add_data(Fingerprint *fingerprint, const Run *run) {
    static const char *const names[SPLIT_COUNT] = {"the checksum of the training data",
                                                   "the checksum of the validation data",
                                                   "the checksum of the test data"};
    for (Split split = 0; split < SPLIT_COUNT; split++)
        fingerprint_add(fingerprint, names[split], "%016" PRIx64,
                        run->datasets[split] ? dataset_info(run->datasets[split])->fingerprint : 0);
}

bool agreement_add_inputs(Fingerprint *fingerprint, const Run *run, const WeightSource *source,
                          Error *error) {
    add_data(fingerprint, run);
    return add_model(fingerprint, run, source, error);
}

/* A path may differ between machines, so only whether it is given counts. */
static void add_config(Fingerprint *fingerprint, const Config *config) {
    KeyName *names = key_names_of_fields();
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        const ConfigKey *key = name->key;
        const char *const *path = key->path ? bytes_after(config, (int64_t)key->offset) : NULL;
        if (key->impact == IMPACT_PER_RANK)
            continue;
        if (path)
            fingerprint_add(fingerprint, name->name, "%s", *path ? "given" : "not given");
        else
            fingerprint_add(fingerprint, name->name, "%s", key_value_text(key, config).text);
    }
    arrfree(names);

    /* The planner changes only the memory settings that were not given. */
    fingerprint_add(fingerprint, "the checksum of which memory keys are given", "%08lx",
                    crc32_z(0, (const void *)&config->memory.given, sizeof config->memory.given));
}

static bool compare(Ranks *ranks, const Fingerprint *fingerprint, Error *error) {
    const FingerprintEntry *ours = fingerprint->entries;
    const int64_t count = arrlen(ours), bytes = count * (int64_t)sizeof *ours;
    int64_t first_bytes = bytes;
    ranks_broadcast(ranks, &first_bytes, sizeof first_bytes);
    if (first_bytes != bytes)
        return input_error(error, "this rank runs another version of Ballast than rank 0; use one");
    FingerprintEntry *first = memcpy(NEW(FingerprintEntry, count), ours, (size_t)bytes);
    ranks_broadcast(ranks, first, bytes);
    bool same = true;
    for (int64_t i = 0; i < count && same; i++)
        same = strcmp(ours[i].value, first[i].value) == 0 ||
               input_error(error, "%s is %s here, but %s on rank 0; give every rank the same",
                           ours[i].name, ours[i].value, first[i].value);
    free(first);
    return same;
}

bool agreement_check(Ranks *ranks, const Run *run, const WeightSource *source, DeviceKind kind,
                     Error *error) {
    Fingerprint fingerprint = {0};
    fingerprint_add(&fingerprint, "the device", "%s", kind == DEVICE_CUDA ? "a GPU" : "the CPU");
    fingerprint_add(&fingerprint, "the precision", "%s", dtype_name(run->config.precision));
    add_config(&fingerprint, &run->config);
    const bool ok = agreement_add_inputs(&fingerprint, run, source, error) &&
                    compare(ranks, &fingerprint, error);
    fingerprint_free(&fingerprint);
    if (ok)
        ranks_barrier(ranks);
    return ok;
}
