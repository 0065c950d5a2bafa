/* score_outputs OUTPUTS CONFIG...: scores the validation file as if a model had given OUTPUTS, a
 * JSON list with a list of numbers for each example. Prints the metrics, and writes the prediction
 * files in the working folder. */
#include "base/alloc.h"
#include "base/json_writer.h"
#include "base/log.h"
#include "run/run.h"
#include "tasks/scorer.h"

static void add_output(Scorer *scorer, const Json *output) {
    float *logits = NEW(float, output->length + 1);
    int32_t *ids = NEW(int32_t, output->length + 1);
    for (size_t i = 0; i < output->length; i++) {
        double number;
        ASSERT(json_to_double(&output->items[i], &number));
        logits[i] = (float)number;
        ids[i] = (int32_t)number;
    }
    /* Each task reads the fields that its kind of output has. */
    scorer_add(scorer, &(ExampleOutput){logits, 2, ids, .count = (int32_t)output->length});
    free(logits);
    free(ids);
}

static bool score(const Run *run, const Json *outputs, Error *error) {
    Scorer *scorer = scorer_open(run->datasets[SPLIT_VALIDATION]);
    JSON_EACH(output, outputs)
    add_output(scorer, output);
    Metrics metrics;
    bool ok = scorer_finish(scorer, ".", "eval", &metrics, error);
    scorer_close(scorer);

    JsonWriter out = {.stream = stdout};
    json_begin_object(&out, NULL);
    for (int i = 0; i < metrics.count; i++)
        json_put_double(&out, metrics.items[i].name, metrics.items[i].value);
    json_end(&out);
    return ok;
}

int main(int argc, char **argv) {
    ASSERT(argc > 2);
    Error error;
    Run run = run_new(INPUTS_ALL);
    Json *outputs = json_load(argv[1], JSON_STRICT, &error);
    bool ok = outputs && config_load(argc - 2, argv + 2, &run.config, &error) &&
              run_open(&run, &error) && run_open_data(&run, &error) && score(&run, outputs, &error);
    if (!ok)
        log_error("%s", error.message);
    run_close(&run);
    json_free(outputs);
    return ok ? EXIT_DONE : (int)error.status;
}
