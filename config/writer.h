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

/* Writes a config that repeats a run wherever it is started from. It has the keys that were given,
 * with absolute paths, and states the main defaults too. The task, max_seq_length, the precision,
 * the batch sizes and model_revision come from the config's fields, in which the caller puts what
 * the run settled on. Keys that say where a run writes are left out. So are all that set nothing,
 * and with them any token. */
void config_put_resolved(const Config *config, JsonWriter *out);

/* The text that a key gave to `field`, a member of `config`, or NULL. The field itself may hold
 * another by now, as a name on the hub gives way to a path. */
const char *config_given_text(const Config *config, const void *field);

/* Writes the value that the field of the key `name` has. */
void config_put_field(const Config *config, const char *name, JsonWriter *out);
