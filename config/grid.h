/* The configs of a search: a command line in which some keys have several values.
 *
 *     Grid grid;
 *     bool ok = grid_read(argc, argv, &grid, error);
 *     for (int64_t point = 0; ok && point < grid.point_count; point++)
 *         ok = grid_config(&grid, point, NULL, &config, error) && ...;
 *     grid_free(&grid);
 *
 * A point is one choice of a value for each axis. A setting is a choice for all but the seeds, and
 * the points of one setting have consecutive numbers. */
#pragma once

#include "config/config.h"

typedef struct {
    char *name;
    char **values;     /* an stb_ds array, each as it would follow the flag */
    bool is_seed;      /* its values repeat a setting, and do not compete */
    bool names_inputs; /* another value may mean other files to download or to tokenize */
} GridAxis;

/* It owns all that it points to. */
typedef struct {
    char **shared_words; /* an stb_ds array: the configs and flags that all points have */
    GridAxis *axes;      /* likewise; the seeds come last, and the last axis changes fastest */
    char **source_files; /* likewise: the config files that were read */
    int64_t point_count, seed_count; /* the second is the number of points in a setting */

    /* The keys that are the search's own, and which no point's config is given. */
    char *output_dir, *metric; /* NULL when not given */
    int64_t gpus;
    bool json, overwrite_output_dir;
} Grid;

/* `argv` holds what follows the command word. Free the grid even after a failure. */
MUST_CHECK bool grid_read(int argc, char *const *argv, Grid *grid, Error *error);
void grid_free(Grid *grid);

/* Whether the field at this offset in Config is one of the search's own. */
bool config_field_is_of_search(size_t offset);

/* The index of the point's value on an axis, and that value. */
int64_t grid_index(const Grid *grid, int64_t point, int axis);
const char *grid_value(const Grid *grid, int64_t point, int axis);

/* "learning_rate=3e-5 seed=2", with the seeds or without. The caller frees it. */
char *grid_label(const Grid *grid, int64_t point, bool with_seeds);

/* Loads a point's config. `more_flags` is NULL or ends in NULL, and is not borrowed. */
MUST_CHECK bool grid_config(const Grid *grid, int64_t point, char *const *more_flags,
                            Config *config, Error *error);
