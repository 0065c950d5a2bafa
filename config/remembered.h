/* The keys that a trained model takes with it, so that it predicts as it was evaluated. Their rows
 * in the key table say REMEMBERED. */
#pragma once

#include "base/json_writer.h"
#include "config/config.h"

/* Writes those that have a value, as members of the object that is open in `out`. */
void config_put_remembered(const Config *config, JsonWriter *out);

/* Gives each key of the object `settings` its value there, unless the config has set it. Any other
 * key is refused, because a model may come from anyone. `settings` is borrowed until the config is
 * freed, and `path` names its file. */
MUST_CHECK bool config_take_remembered(Config *config, const Json *settings, const char *path,
                                       Error *error);
