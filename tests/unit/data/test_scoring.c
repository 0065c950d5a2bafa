/* Metrics and prediction files. tests/reference/data/test_data.py compares them with Python's. */
#include <math.h>
#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/json.h"
#include "config/config.h"
#include "data/metrics/metrics.h"
#include "tasks/qa/score_command.h"
#include "tests/support/data_fixture.h"

static Metrics finish(Scorer *scorer, const char *prefix) {
    Metrics metrics;
    CHECK_OK(scorer_finish(scorer, ".", prefix, &metrics, &test_error));
    scorer_close(scorer);
    return metrics;
}

static Grade grade(const char *prediction, const char *answer, bool version_2) {
    char *answers = NULL;
    list_append(&answers, slice_of(answer));
    Grade result = squad_grade(slice_of(prediction), buffer_slice(answers), version_2);
    arrfree(answers);
    return result;
}

TEST(answers_are_normalized_as_python_does) {
    static const char *const same[][2] = {
        {"The  Cat's hat.", "cats hat"},
        {"ÉCOLE\u00a0x\x1fy", "école x y"},
        {"t.h.e end", "end"},
        {"ΟΔΟΣ ΣΟΣ.", "οδος σος"},
        {"İ", "i\u0307"},
        {"«the»", "« »"},
    };
    static const char *const different[][2] = {
        {"thé end", "end"}, {"a² b", "² b"}, {"x’s", "xs"}, {"x\u200by", "x y"}, {"ß", "ss"}};
    for (int i = 0; i < COUNT_OF(same); i++)
        CHECK_NEAR(grade(same[i][0], same[i][1], false).exact, 1, 0);
    for (int i = 0; i < COUNT_OF(different); i++)
        CHECK_NEAR(grade(different[i][0], different[i][1], false).exact, 0, 0);
    CHECK_NEAR(grade("x x y z", "x y y", false).f1, 4.0 / 7, 1e-15);
}

TEST(the_two_official_scripts_differ_on_answers_with_no_words) {
    CHECK(grade("the", ".", false).exact == 1 && grade("the", ".", false).f1 == 0);
    CHECK(grade("the", ".", true).exact == 1 && grade("the", ".", true).f1 == 1);
}

/* A question "w5" on "W10 W11 ...", whose first window has W10 at position 3. */
static const char *question(const char *id, int words, const char *answers) {
    char *context = xstrdup(fixture_words(10, words));
    for (char *w = context; (w = strchr(w, 'w'));)
        *w = 'W';
    const char *line =
        test_format("{\"id\": \"%s\", \"question\": \"w5\", \"context\": \"%s\"%s%s}\n", id,
                    context, answers ? ", \"answers\": " : "", answers ? answers : "");
    free(context);
    return line;
}

/* Logits with a stride of 4: `null` at the first token, `peak` at a span's ends, else -10. */
static void add_span(Scorer *scorer, float null, int start, int end, float peak) {
    float logits[32][4];
    for (int i = 0; i < 32; i++) {
        logits[i][0] = i == 0 ? null : i == start ? peak : -10;
        logits[i][1] = i == 0 ? null : i == end ? peak : -10;
        logits[i][2] = logits[i][3] = NAN;
    }
    fixture_add_logits(scorer, &logits[0][0], 4);
}

TEST(the_best_span_of_any_window_is_quoted_and_the_best_answer_counts) {
    DataSpec spec = fixture_bert("qa");
    spec.options.max_seq_length = 10;
    spec.options.doc_stride = 2;
    const char *path = test_write("q.jsonl", question("q", 10, "[\"W10\", \"W17 W18\"]"));
    Scorer *scorer = scorer_open(fixture_open(spec, SPLIT_VALIDATION, path));
    add_span(scorer, 9, 4, 4, 1);
    add_span(scorer, 9, 6, 7, 2);
    Metrics metrics = finish(scorer, "eval");
    CHECK_NEAR(fixture_metric(&metrics, "exact_match"), 100, 0);
    CHECK_TEXT(fixture_read("eval_predictions.json"), "{\n    \"q\": \"W17 W18\"\n}\n");
    Json *root = json_load("eval_nbest_predictions.json", JSON_STRICT, &test_error);
    const Json *best = json_get(root, "q");
    double probability;
    CHECK_INT(best->length, 20);
    CHECK_TEXT(json_text(json_get(&best->items[1], "text")), "W11");
    CHECK(json_to_double(json_get(best->items, "probability"), &probability));
    CHECK_NEAR(probability, 1 / (1 + exp(-2)), 1e-4);
    json_free(root);
    CHECK(!file_exists("eval_null_odds.json"));
}

TEST(spans_must_be_forward_short_and_in_the_context) {
    DataSpec spec = fixture_bert("qa");
    spec.options.max_answer_length = 3;
    spec.options.n_best_size = 1;
    const Dataset *dataset =
        fixture_open(spec, SPLIT_TEST, test_write("q.jsonl", question("q", 6, NULL)));
    static const struct {
        int start, end;
        const char *text;
    } cases[] = {{3, 5, "W10 W11 W12"}, {3, 6, ""}, {5, 4, ""}, {1, 3, ""}, {8, 9, ""}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Scorer *scorer = scorer_open(dataset);
        add_span(scorer, 0, cases[i].start, cases[i].end, 1);
        CHECK_INT(finish(scorer, "predict").count, 0);
        CHECK_HOLDS(fixture_read("predict_predictions.json"),
                    test_format("\"q\": \"%s\"", cases[i].text));
    }
}

static Metrics score_with_threshold(double threshold) {
    DataSpec spec = fixture_bert("qa");
    spec.options.null_score_diff_threshold = threshold;
    const char *path =
        test_write("q.jsonl", test_format("%s%s%s", question("a", 3, "[\"W11\"]"),
                                          question("b", 3, "[\"W11\"]"), question("c", 3, "[]")));
    Scorer *scorer = scorer_open(fixture_open(spec, SPLIT_VALIDATION, path));
    add_span(scorer, 0, 4, 4, 1);
    add_span(scorer, 2, 4, 4, 1);
    add_span(scorer, 3, 4, 4, 1);
    return finish(scorer, "eval");
}

TEST(the_best_null_threshold_comes_from_real_odds) {
    Metrics metrics = score_with_threshold(0);
    CHECK_NEAR(fixture_metric(&metrics, "HasAns_exact"), 50, 0);
    CHECK_NEAR(fixture_metric(&metrics, "NoAns_f1"), 100, 0);
    CHECK_NEAR(fixture_metric(&metrics, "best_f1"), 100, 0);
    CHECK_NEAR(fixture_metric(&metrics, "best_f1_thresh"), 2, 0);
    CHECK_HOLDS(fixture_read("eval_predictions.json"), "\"b\": \"\"");
    CHECK_HOLDS(fixture_read("eval_null_odds.json"), "\"c\": 4");
    metrics = score_with_threshold(2);
    CHECK_NEAR(fixture_metric(&metrics, "f1"), 100, 0);
}

TEST(own_ids_are_scored_by_their_tokens) {
    DataSpec spec = {.options = {.token_cache_dir = "cache", .hash = config_hash_data_options},
                     .task = fixture_task("qa"),
                     .vocabulary_size = 50};
    const char *path = test_write(
        "ids.jsonl", "{\"id\": \"q\", \"input_ids\": [2, 7, 8], \"start\": 0, \"end\": 0}\n"
                     "{\"id\": \"q\", \"input_ids\": [2, 8, 9, 10], \"start\": 1, \"end\": 3}\n");
    Scorer *scorer = scorer_open(fixture_open(spec, SPLIT_VALIDATION, path));
    add_span(scorer, 5, 2, 2, 2);
    add_span(scorer, 5, 3, 3, 1);
    Metrics metrics = finish(scorer, "eval");
    CHECK_NEAR(fixture_metric(&metrics, "total"), 1, 0);
    CHECK_NEAR(fixture_metric(&metrics, "f1"), 50, 1e-12);

    spec.task = fixture_task("seq2seq");
    path = test_write("ids.jsonl", "{\"input_ids\": [2], \"labels\": [7, 8, 1]}");
    scorer = scorer_open(fixture_open(spec, SPLIT_VALIDATION, path));
    fixture_add_ids(scorer, (int32_t[]){7, 8, 1}, 3);
    metrics = finish(scorer, "eval");
    CHECK_NEAR(fixture_metric(&metrics, "exact_match"), 100, 0);
}

TEST(a_generated_answer_of_25_tokens_comes_out_whole) {
    DataSpec spec = fixture_t5("qa");
    const char *path = test_write(
        "q.jsonl", question("q", 3, test_format("[\"w9\", \"%s\"]", fixture_words(10, 25))));
    Scorer *scorer = scorer_open(fixture_open(spec, SPLIT_VALIDATION, path));
    int32_t ids[26] = {[25] = FIXTURE_END};
    for (int i = 0; i < 25; i++)
        ids[i] = 10 + i;
    CHECK_OK(spec_resolve(&spec, &test_error));
    CHECK(spec_longest(&spec, SPLIT_VALIDATION).target >= COUNT_OF(ids));
    fixture_add_ids(scorer, ids, COUNT_OF(ids));
    Metrics metrics = finish(scorer, "eval");
    CHECK_NEAR(fixture_metric(&metrics, "exact_match"), 100, 0);
    CHECK_HOLDS(fixture_read("eval_predictions.json"), fixture_words(10, 25));
}

TEST(generated_text_gets_rouge_and_a_line_each) {
    const char *path = test_write("t.csv", "source,target\nw5,w6  w7\nw5,\"W6, w7 w8 w9\"\n");
    Scorer *scorer = scorer_open(fixture_open(fixture_t5("seq2seq"), SPLIT_TEST, path));
    fixture_add_ids(scorer, (int32_t[]){6, 7, FIXTURE_END}, 3);
    fixture_add_ids(scorer, (int32_t[]){9, 6, 7, 5}, 4);
    Metrics metrics = finish(scorer, "predict");
    CHECK_NEAR(fixture_metric(&metrics, "exact_match"), 50, 0);
    CHECK_NEAR(fixture_metric(&metrics, "rouge1"), 50 * (1 + 3.0 / 4), 1e-12);
    CHECK_NEAR(fixture_metric(&metrics, "rouge2"), 50 * (1 + 1.0 / 3), 1e-12);
    CHECK_NEAR(fixture_metric(&metrics, "rougeL"), 50 * (1 + 2.0 / 4), 1e-12);
    CHECK_TEXT(fixture_read("generated_predictions.txt"), "w6 w7\nw9 w6 w7 w5\n");
}

TEST(classes_get_accuracy_f1_and_matthews) {
    const char *path = test_write("t.csv", "text,label\na,yes\na,yes\na,yes\na,no\na,no\n");
    Scorer *scorer = scorer_open(fixture_open(fixture_bert("classification"), SPLIT_TEST, path));
    fixture_add_logits(scorer, (float[]){0, 1}, 0);
    Metrics metrics = finish(scorer, "predict");
    CHECK_INT(metrics.count, 0); /* the model has no such classes */

    DataSpec spec = fixture_bert("classification");
    const Dataset *test =
        fixture_try_open(spec, SPLIT_TEST, path, fixture_open(spec, SPLIT_TRAIN, path));
    scorer = scorer_open(test);
    for (int i = 0; i < 5; i++)
        fixture_add_logits(scorer, (float[]){0.5f, i < 2}, 0);
    metrics = finish(scorer, "predict");
    CHECK_NEAR(fixture_metric(&metrics, "accuracy"), 0.8, 1e-15);
    CHECK_NEAR(fixture_metric(&metrics, "f1"), 0.8, 1e-15);
    CHECK_NEAR(fixture_metric(&metrics, "matthews_correlation"), 4.0 / 6, 1e-15);
    CHECK_TEXT(fixture_read("predict_results.txt"),
               "index\tprediction\n0\tyes\n1\tyes\n2\tno\n3\tno\n4\tno\n");
}

TEST(values_get_correlations_with_ties_ranked_evenly) {
    const char *path = test_write("t.csv", "text,score\na,0.5\na,1.5\na,2.5\na,3.5\n");
    Scorer *scorer =
        scorer_open(fixture_open(fixture_bert("classification"), SPLIT_VALIDATION, path));
    static const float values[] = {0, 1, 1, 6};
    for (int i = 0; i < COUNT_OF(values); i++)
        fixture_add_logits(scorer, &values[i], 0);
    Metrics metrics = finish(scorer, "eval");
    CHECK_NEAR(fixture_metric(&metrics, "mse"), 2.25, 1e-15);
    CHECK_NEAR(fixture_metric(&metrics, "pearson"), 9 / sqrt(22 * 5), 1e-15);
    CHECK_NEAR(fixture_metric(&metrics, "spearmanr"), 4.5 / sqrt(4.5 * 5), 1e-15);
}

TEST(masked_tokens_get_accuracy) {
    const Dataset *dataset = fixture_open(fixture_bert("mlm"), SPLIT_VALIDATION,
                                          test_write("c.txt", fixture_words(5, 20)));
    Example example = fixture_example(dataset, 0, 7);
    CHECK_INT(example.target_length, 3);
    Scorer *scorer = scorer_open(dataset);
    fixture_add_ids(scorer, (int32_t[]){example.targets[0], 0, example.targets[2]}, 3);
    Metrics metrics = finish(scorer, "eval");
    CHECK_NEAR(fixture_metric(&metrics, "accuracy"), 2.0 / 3, 1e-15);
}

TEST(the_score_command_prints_json_and_counts_missing_predictions) {
    test_write("q.jsonl", test_format("%s%s%s%s", question("a", 3, "[\"W10\", \"W11\"]"),
                                      question("b", 3, "[\"W11\"]"), question("c", 3, "[]"),
                                      question("d", 3, "[]")));
    CHECK(freopen("scores.json", "w", stdout));
    test_write("p.json", "{\"a\": \"the w11\", \"b\": \"w10 w11 w12\", \"c\": \"\"}");
    CHECK_OK(score_command("q.jsonl", "p.json", &test_error));
    const char *scores = fixture_read("scores.json");
    CHECK_HOLDS(scores, "\"exact_match\": 50");
    CHECK_HOLDS(scores, "\"f1\": 62.5");
    CHECK_HOLDS(scores, "\"NoAns_total\": 2\n");
    CHECK_HOLDS(test_stderr(), "which score 0: 1 (the first is id d)");
    CHECK_REJECTS(score_command("q.jsonl", test_write("p.json", "{\"a\": []}"), &test_error),
                  "p.json:1: predictions must be an object that maps each id to a text");
}
