/* Ranks a search's settings by their mean over the seeds, and writes its table, chart and best
 * config. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/log.h"
#include "commands/search/search.h"
#include "reports/charts/interval_chart.h"

const char *const SEARCH_FILES[] = {"search.json", "search.png", "best.json", NULL};

enum { MOST_CHART_ROWS = 40 };

/* The trials that differ only in their seeds. */
typedef struct {
    int64_t first_point, best_point;
    double *scores;         /* an stb_ds array, of the trials that have a finite one */
    double mean, deviation; /* NAN without one score, and without two */
    bool is_complete;       /* every trial has a score */
    double merit;           /* the mean, negated if a lower one is better */
} SearchSetting;

/* ---- Ranking ---- */

static Results results_of(const GridSearch *search, int64_t point) {
    return search->trials[point].state == TRIAL_FINISHED
               ? results_load(trial_folder(search, point).text, "all")
               : (Results){0};
}

static SearchSetting summarize(const GridSearch *search, int64_t first_point) {
    const double sign = search->metric.greater_is_better ? 1 : -1;
    SearchSetting setting = {.first_point = first_point};
    double sum = 0, squares = 0, best = -INFINITY;
    for (int64_t point = first_point; point < first_point + search->grid.seed_count; point++) {
        const Results results = results_of(search, point);
        const double score = results_get(&results, search->metric.key);
        if (!isfinite(score))
            continue;
        arrput(setting.scores, score);
        sum += score;
        setting.best_point = sign * score > best ? point : setting.best_point;
        best = fmax(best, sign * score);
    }
    const int64_t count = arrlen(setting.scores);
    setting.mean = count > 0 ? sum / (double)count : NAN;
    for (int64_t i = 0; i < count; i++)
        squares += pow(setting.scores[i] - setting.mean, 2);
    setting.deviation = count > 1 ? sqrt(squares / (double)(count - 1)) : NAN;
    setting.is_complete = count == search->grid.seed_count;
    setting.merit = count > 0 ? sign * setting.mean : -INFINITY;
    return setting;
}

/* The mean of the seeds that survived flatters a setting, so complete settings come first. */
static int compare_settings(const void *left, const void *right) {
    const SearchSetting *a = left, *b = right;
    if (a->is_complete != b->is_complete)
        return a->is_complete ? -1 : 1;
    if (a->merit != b->merit)
        return a->merit > b->merit ? -1 : 1;
    return a->first_point < b->first_point ? -1 : a->first_point > b->first_point;
}

/* An stb_ds array, with the best first. */
static SearchSetting *rank_settings(const GridSearch *search) {
    SearchSetting *settings = NULL;
    for (int64_t point = 0; point < search->grid.point_count; point += search->grid.seed_count)
        arrput(settings, summarize(search, point));
    ASSERT(settings);
    qsort(settings, arrlenu(settings), sizeof *settings, compare_settings);
    return settings;
}

/* "1 diverged, 2 pending": what became of the trials without a score. The caller frees it. */
static char *describe_missing(const GridSearch *search, const SearchSetting *setting) {
    int64_t counts[TRIAL_FAILED + 1] = {[TRIAL_FINISHED] = -arrlen(setting->scores)};
    for (int64_t seed = 0; seed < search->grid.seed_count; seed++)
        counts[search->trials[setting->first_point + seed].state]++;
    char *text = xstrdup("");
    for (TrialState state = 0; state < COUNT_OF(counts); state++) {
        if (!counts[state])
            continue;
        char *longer = xformat("%s%s%" PRId64 " %s", text, *text ? ", " : "", counts[state],
                               state == TRIAL_FINISHED ? "not finite" : trial_state_name(state));
        free(text);
        text = longer;
    }
    return text;
}

/* ---- The table ---- */

static int column_width(const GridAxis *axis) {
    size_t width = strlen(axis->name);
    for (ptrdiff_t i = 0; i < arrlen(axis->values); i++) {
        const size_t length = strlen(text_escaped(axis->values[i]).text);
        width = length > width ? length : width;
    }
    return (int)width;
}

static void print_figure(double value, int width) {
    if (isfinite(value))
        printf("%*.*g  ", width, 5, value);
    else
        printf("%*s  ", width, "-");
}

static void print_table(const GridSearch *search, const SearchSetting *settings) {
    const Grid *grid = &search->grid;
    const int metric_width = (int)max64((int64_t)strlen(search->metric.key), 10);
    for (int axis = 0; axis < arrlen(grid->axes) && !grid->axes[axis].is_seed; axis++)
        printf("%-*s  ", column_width(&grid->axes[axis]), grid->axes[axis].name);
    printf("%*s  %10s  runs\n", metric_width, search->metric.key, "deviation");
    for (const SearchSetting *row = settings; row < settings + arrlen(settings); row++) {
        for (int axis = 0; axis < arrlen(grid->axes) && !grid->axes[axis].is_seed; axis++)
            printf("%-*s  ", column_width(&grid->axes[axis]),
                   text_escaped(grid_value(grid, row->first_point, axis)).text);
        print_figure(row->mean, metric_width);
        print_figure(row->deviation, 10);
        char *missing = describe_missing(search, row);
        printf("%4td%s%s\n", arrlen(row->scores), *missing ? "  " : "", missing);
        free(missing);
    }
}

/* ---- search.json ---- */

static void put_values(JsonWriter *out, const Grid *grid, int64_t point, bool of_seeds) {
    json_begin_object(out, "values");
    for (int axis = 0; axis < arrlen(grid->axes); axis++) {
        if (grid->axes[axis].is_seed != of_seeds)
            continue;
        const char *name = grid->axes[axis].name, *text = grid_value(grid, point, axis);
        Json *parsed = json_parse(text, strlen(text), JSON_STRICT, name, 1, &(Error){0});
        if (parsed)
            json_put_value(out, name, parsed);
        else
            json_put_string(out, name, text);
        json_free(parsed);
    }
    json_end(out);
}

static void put_trial(JsonWriter *out, const GridSearch *search, int64_t point) {
    const Trial *trial = &search->trials[point];
    const Results results = results_of(search, point);
    json_begin_object(out, NULL);
    put_values(out, &search->grid, point, true);
    json_put_string(out, "state", trial_state_name(trial->state));
    if (trial->state == TRIAL_DIVERGED || trial->state == TRIAL_FAILED)
        json_put_string(out, "error", trial->error.message);
    json_put_string(out, "output_dir", trial_folder(search, point).text);
    json_begin_object(out, "results");
    results_put(&results, out);
    json_end(out);
    json_end(out);
}

static void print_json(const GridSearch *search, const SearchSetting *settings, FILE *stream) {
    JsonWriter out = {.stream = stream, .indent = 2};
    json_begin_object(&out, NULL);
    json_put_string(&out, "metric", search->metric.key);
    json_put_bool(&out, "greater_is_better", search->metric.greater_is_better);
    if (settings[0].scores)
        json_put_string(&out, "best_run", trial_folder(search, settings[0].best_point).text);
    else
        json_put_null(&out, "best_run");
    json_begin_array(&out, "settings");
    for (const SearchSetting *row = settings; row < settings + arrlen(settings); row++) {
        json_begin_object(&out, NULL);
        put_values(&out, &search->grid, row->first_point, false);
        json_put_double(&out, "mean", row->mean);
        json_put_double(&out, "deviation", row->deviation);
        json_put_int(&out, "count", arrlen(row->scores));
        json_begin_array(&out, "runs");
        for (int64_t seed = 0; seed < search->grid.seed_count; seed++)
            put_trial(&out, search, row->first_point + seed);
        json_end(&out);
        json_end(&out);
    }
    json_end(&out);
    json_end(&out);
}

static bool save_json(const GridSearch *search, const SearchSetting *settings, Error *error) {
    Draft draft;
    if (!draft_open(&draft, path_in(search->folder, "search.json").text, error))
        return false;
    print_json(search, settings, draft.stream);
    return draft_commit(&draft, error);
}

/* ---- search.png and best.json ---- */

static bool save_chart(const GridSearch *search, const SearchSetting *settings, Error *error) {
    const int count = (int)min64(arrlen(settings), MOST_CHART_ROWS);
    IntervalRow rows[MOST_CHART_ROWS];
    char *labels[MOST_CHART_ROWS];
    for (int i = 0; i < count; i++) {
        const SearchSetting *setting = &settings[i];
        char *values = grid_label(&search->grid, setting->first_point, false);
        char *missing = describe_missing(search, setting);
        labels[i] = *missing ? xformat("%s (%s)", values, missing) : xstrdup(values);
        rows[i] = (IntervalRow){labels[i], setting->scores, arrlen(setting->scores), setting->mean,
                                setting->deviation};
        free(values);
        free(missing);
    }
    char *title = xformat("%s of %s setting%s", search->metric.key,
                          count < arrlen(settings) ? "the best" : "each",
                          count < arrlen(settings) ? "s" : "");
    const bool ok =
        interval_chart_save(title, "A dot for each seed, their mean, and one standard deviation",
                            rows, count, path_in(search->folder, "search.png").text, error);
    free(title);
    for (int i = 0; i < count; i++)
        free(labels[i]);
    return ok;
}

/* The keys are those that the run recorded, as the config files may have changed since. */
static bool save_best(const GridSearch *search, int64_t point, Error *error) {
    const Path path = path_in(trial_folder(search, point).text, TRIAL_OUTCOME_FILE);
    Json *outcome = json_load(path.text, JSON_STRICT, error);
    const Json *config = json_get(outcome, "config");
    Draft draft;
    const bool ok =
        outcome &&
        (json_is(config, JSON_OBJECT) || input_error(error, "%s has no config", path.text)) &&
        draft_open(&draft, path_in(search->folder, "best.json").text, error);
    if (ok) {
        JsonWriter out = {.stream = draft.stream, .indent = 2};
        json_begin_object(&out, NULL);
        JSON_EACH(member, config) {
            json_put_value(&out, member->key, member);
        }
        json_put_string(&out, "output_dir", path_in(search->folder, "best").text);
        json_end(&out);
    }
    json_free(outcome);
    return ok && draft_commit(&draft, error);
}

/* Those of an earlier search must not pass for this one's. */
static bool remove_chart_and_best(const GridSearch *search, Error *error) {
    static const char *const NAMES[] = {"search.png", "best.json"};
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        const Path path = path_in(search->folder, NAMES[i]);
        if (unlink(path.text) != 0 && errno != ENOENT)
            return system_error(error, "%s: cannot remove: %s", path.text, strerror(errno));
    }
    return true;
}

static void name_the_best(const GridSearch *search, const SearchSetting *best) {
    if (!best->is_complete)
        log_warning("no setting has a score for every seed, so the best is uncertain");
    log_note("the best run is in %s, and %s repeats it",
             trial_folder(search, best->best_point).text,
             path_in(search->folder, "best.json").text);
}

bool search_report(const GridSearch *search, bool is_final, bool *has_best, Error *error) {
    SearchSetting *settings = rank_settings(search);
    *has_best = settings[0].scores;
    if (is_final && search->grid.json)
        print_json(search, settings, stdout);
    else if (is_final)
        print_table(search, settings);
    (void)fflush(stdout); /* so that it comes before the last note; main() sees a failure */
    const bool ok = save_json(search, settings, error) &&
                    (is_final && *has_best ? save_chart(search, settings, error) &&
                                                 save_best(search, settings[0].best_point, error)
                                           : remove_chart_and_best(search, error));
    if (ok && is_final && *has_best)
        name_the_best(search, &settings[0]);
    for (ptrdiff_t i = 0; i < arrlen(settings); i++)
        arrfree(settings[i].scores);
    arrfree(settings);
    return ok;
}
