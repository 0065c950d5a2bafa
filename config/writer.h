/* Turns a config that was loaded from any number of files and flags back into one object. */
#pragma once

#include "base/json_writer.h"
#include "config/config.h"

/* Writes the keys that were given, as members of the object that is open in `out`. It leaves out
 * output_dir, the batch, the memory settings other than limits, and what only a sweep uses. */
void config_put_work(const Config *config, JsonWriter *out);

/* The same for one run of a search. It leaves out only the search's own keys, such as output_dir.
 */
void config_put_trial(const Config *config, JsonWriter *out);
