#include "config/keys/row.h"

const ConfigKey *const config_key_table[] = {
    run_keys,     data_keys,      labels_keys,    embedding_keys, generation_keys,
    reports_keys, precision_keys, optimizer_keys, tuning_keys,    schedule_keys,
    memory_keys,  saving_keys,    ignored_keys,   refused_keys,   NULL};
