/* The scores of generated text. tests/reference/data/test_text_metrics.py compares them with
 * Python. */
#include <math.h>

#include "data/metrics/generated_text.h"
#include "data/metrics/sentences.h"
#include "data/metrics/stemmer.h"
#include "tests/support/check.h"

static const char *stem_of(const char *word) {
    char letters[32];
    size_t length = (size_t)snprintf(letters, sizeof letters, "%s", word);
    return test_format("%.*s", (int)porter_stem(letters, length), letters);
}

TEST(stems_are_those_of_nltk) {
    const char *const stems[][2] = {
        {"cats", "cat"},         {"ponies", "poni"},         {"ties", "tie"},
        {"hopping", "hop"},      {"hoped", "hope"},          {"played", "play"},
        {"uses", "use"},         {"carefully", "care"},      {"dying", "die"},
        {"geology", "geolog"},   {"agreed", "agre"},         {"adoption", "adopt"},
        {"relational", "relat"}, {"controlling", "control"},
    };
    for (int i = 0; i < COUNT_OF(stems); i++)
        CHECK_TEXT(stem_of(stems[i][0]), stems[i][1]);
}

static const char *with_sentences_marked(const char *text) {
    const char *marked = "";
    for (Slice rest = slice_of(text); rest.length > 0;) {
        Slice sentence = take_sentence(&rest);
        marked = test_format("%s%.*s|", marked, (int)sentence.length, sentence.bytes);
    }
    return marked;
}

TEST(sentences_end_at_full_stops_but_not_at_abbreviations) {
    CHECK_TEXT(with_sentences_marked("It sank. why? No.\nYes"), "It sank.| why?| No.|\n|Yes|");
    CHECK_TEXT(with_sentences_marked("Dr. J. Lee paid 3.5 in the U.S. The end."),
               "Dr. J. Lee paid 3.5 in the U.S.| The end.|");
    CHECK_TEXT(with_sentences_marked("On 3. may... it was 1911. Fog"),
               "On 3. may... it was 1911.| Fog|");
}

TEST(rouge_lsum_ignores_the_order_of_sentences) {
    Rouge rouge = rouge_score(SLICE("Ferries wait. Fog came."), SLICE("Fog came. Ferry waiting."),
                              ROUGE_ASCII);
    CHECK_NEAR(rouge.rouge1, 1, 0);
    CHECK_NEAR(rouge.rouge2, 2.0 / 3, 1e-12);
    CHECK_NEAR(rouge.rouge_l, 0.5, 0);
    CHECK_NEAR(rouge.rouge_lsum, 1, 0);
}

TEST(only_the_unicode_tokenizer_sees_other_scripts) {
    Slice text = SLICE("Паром опаздывает");
    TextScores ascii = {.rouge_tokenizer = ROUGE_ASCII}, any = {.rouge_tokenizer = ROUGE_UNICODE};
    text_scores_add(&ascii, text, text);
    text_scores_add(&any, text, text);
    CHECK(ascii.rouge_sum.rouge1 == 0 && text_scores_rouge_is_blind(&ascii));
    CHECK(any.rouge_sum.rouge1 == 1 && !text_scores_rouge_is_blind(&any));
    CHECK_NEAR(rouge_score(SLICE("港口的雾"), SLICE("港口有雾"), ROUGE_UNICODE).rouge1, 0.75, 0);
}

TEST(bleu_smooths_missing_orders_and_penalises_brevity) {
    BleuCounts counts = {0};
    bleu_add(&counts, SLICE("a b, 3.5"), SLICE("a b ; 3.5 d"));
    double precisions = 3.0 / 4 * (1.0 / 3) * (0.5 / 2) * (0.25 / 1);
    CHECK_NEAR(bleu_score(&counts), 100 * exp(1 - 5.0 / 4) * pow(precisions, 0.25), 1e-12);
}

TEST(chrf_counts_characters_without_spaces) {
    ChrfCounts counts = {0};
    chrf_add(&counts, SLICE("é b c"), SLICE("éb"));
    double precision = (2.0 / 3 + 1.0 / 2) / 2;
    CHECK_NEAR(chrf_score(&counts), 100 * 5 * precision / (4 * precision + 1), 1e-12);
}

TEST(empty_texts_score_zero) {
    TextScores scores = {0};
    text_scores_add(&scores, SLICE(""), SLICE("fog"));
    text_scores_add(&scores, SLICE("fog"), SLICE(""));
    Metrics metrics = {0};
    text_scores_report(&scores, &metrics);
    CHECK_INT(metrics.count, 7);
    for (int i = 0; i < metrics.count; i++)
        CHECK_NEAR(metrics.items[i].value, 0, 0);
}
