/* score_texts CORPORA TOKENIZER: CORPORA is a JSON list of corpora, each a list of [prediction,
 * target] pairs, and TOKENIZER is ROUGE's, "ascii" or "unicode". Prints each corpus's metrics. */
#include "base/json.h"
#include "base/json_writer.h"
#include "base/log.h"
#include "data/metrics/generated_text.h"

static Slice text_of(const Json *value) {
    ASSERT(json_is(value, JSON_STRING));
    return (Slice){value->text, value->length};
}

static void print_scores(JsonWriter *out, const Json *corpus, RougeTokenizer tokenizer) {
    TextScores scores = {.rouge_tokenizer = tokenizer};
    for (const Json *pair = corpus->items; pair < corpus->items + corpus->length; pair++)
        text_scores_add(&scores, text_of(&pair->items[0]), text_of(&pair->items[1]));
    Metrics metrics = {0};
    text_scores_report(&scores, &metrics);
    json_begin_object(out, NULL);
    for (int i = 0; i < metrics.count; i++)
        json_put_double(out, metrics.items[i].name, metrics.items[i].value);
    json_end(out);
}

int main(int argc, char **argv) {
    ASSERT(argc == 3);
    Error error;
    Json *corpora = json_load(argv[1], JSON_STRICT, &error);
    if (!corpora) {
        log_error("%s", error.message);
        return (int)error.status;
    }
    RougeTokenizer tokenizer = strcmp(argv[2], "unicode") == 0 ? ROUGE_UNICODE : ROUGE_ASCII;
    JsonWriter out = {.stream = stdout};
    json_begin_array(&out, NULL);
    for (size_t i = 0; i < corpora->length; i++)
        print_scores(&out, &corpora->items[i], tokenizer);
    json_end(&out);
    json_free(corpora);
    return EXIT_DONE;
}
