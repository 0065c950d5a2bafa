/* The environment's say in downloads, with the names and defaults of huggingface_hub.
 * The caller frees each string. */
#pragma once

#include "base/common.h"

bool hub_is_offline(void);
char *hub_cache_folder(const char *cache_dir); /* which wins, unless it is NULL */
char *hub_token(void);                         /* NULL if there is none */

/* With no slash at the end. */
char *hub_address(void);
char *squad_address(void);

char *squad_folder(const char *cache_dir);
