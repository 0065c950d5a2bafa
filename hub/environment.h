/* The environment variables that control downloads, with the names and meanings that
 * huggingface_hub gives them. The caller frees each string. */
#pragma once

#include "base/common.h"

bool hub_is_offline(void);
bool hub_is_offline_for_datasets(void); /* the `datasets` library has a variable of its own too */
bool hub_uses_symlinks(void);
bool hub_shows_progress(void);

/* How many seconds a server may stay silent in a HEAD request, and in a download. */
long hub_metadata_timeout(void);
long hub_download_timeout(void);

/* The access token, or NULL if there is none to send. */
char *hub_token(void);

/* `cache_dir` overrides the environment, unless it is NULL. */
char *hub_cache_folder(const char *cache_dir);
char *squad_folder(const char *cache_dir);

/* Base URLs, with no slash at the end. */
char *hub_address(void);
char *squad_address(void);
