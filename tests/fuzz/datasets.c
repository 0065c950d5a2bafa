#include "tests/fuzz/datasets.h"

#include <glob.h>

#include "base/alloc.h"
#include "base/random.h"
#include "config/config.h"
#include "tasks/infer.h"
#include "tasks/registry.h"
#include "tasks/scorer.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/vocabularies.h"

enum { VOCABULARY = 16, TYPES = 2, LENGTH = 16, MOST_EXAMPLES = 32 };

static const char SQUAD[] =
    "{`data`: [{`paragraphs`: [{`context`: `a Café\\r\\nb, a b a b a b a b a b 中`, `qas`: [\n"
    "{`id`: `x`, `question`: ` a b`, `answers`: [{`text`: `b,`, `answer_start`: 7}]},\n"
    "{`id`: 2, `question`: `b`, `is_impossible`: true, `answers`: []}]}]}]}";

const DataSeed DATA_SEEDS[] = {
    {BERT_QA, "d.json", SQUAD},
    {BERT_QA + FOR_VALIDATION, "d.json", SQUAD},
    {ROBERTA_QA + FOR_TEST + OTHER_OPTIONS, "d.json", SQUAD},
    {T5_QA + FOR_VALIDATION, "d.jsonl",
     "{`question`: `a`, `context`: `a b`, `answers`: {`text`: [`b`], `answer_start`: [`2`]}}\n"},
    {BERT_QA + FOR_VALIDATION, "d.csv",
     "id,question,context,answers\n1,a,a b,`{'text': ['b'], 'answer_start': [2]}`\n2,b,b a,a\n"},
    {SEQ2SEQ + FOR_TEST, "d.tsv", "source\ttarget\n`a` b\tab\nb\t{\n"},
    {SEQ2SEQ + OTHER_OPTIONS, "d.jsonl", "[{`translation`: {`en`: `a b`, `de`: `b`}}]"},
    {CLASSIFICATION + FOR_TEST, "d.csv", "A title\r\nText,Label\r\n`a\r\n``b```,yes\r\n\r\nb,no"},
    {CLASSIFICATION + FOR_VALIDATION, "d.txt", "sentence1;sentence2;score\ra;b;2,5\rb;a;1\r"},
    {UNKNOWN_TASK + FOR_VALIDATION, "d.jsonl",
     "{`text`: `a`, `label`: 0}\n{`text`: 7, `label`: 1}"},
    {UNKNOWN_TASK + FOR_VALIDATION, "d.txt", "# sent_id = 1\na B-X\nab,b I-X\n\n-DOCSTART-\nb O\n"},
    {UNKNOWN_TASK + FOR_VALIDATION, "d.jsonl",
     "{`text`: `a Café b, a b a b a b a b a b a b 中`, `label`: [[2, 8, `X`], [0, 3, `Y`]]}"},
    {UNKNOWN_TASK + FOR_TEST, "d.csv", "tokens,tags\n['a' '\\xe9'],[0 1]\n"},
    {BERT_QA + FOR_VALIDATION, "d.jsonl",
     "{`header`: {}}\n{`context`: `a B`, `qas`: [{`qid`: `q`, `question`: `a`, `answers`: [`b`], "
     "`detected_answers`: [{`text`: `b`, `char_spans`: [[2, 2]]}]}]}"},
    {UNKNOWN_TASK + FOR_VALIDATION, "d.json",
     "[{`id`: 1, `data`: {`text`: `a b`, `question`: `a`}, `annotations`: [{`result`: "
     "[{`from_name`: `x`, `value`: {`start`: 2, `text`: `b`}}]}, {`result`: []}]}]"},
    {CLASSIFICATION + FOR_TEST, "d.jsonl",
     "{`id`: 1, `data`: {`text`: `a`}, `annotations`: [{`result`: [{`from_name`: `label`, "
     "`value`: {`choices`: [`1.0`]}}]}]}\n"
     "{`id`: 1, `text`: `b`, `_input_hash`: 1, `accept`: [`01`], `answer`: `accept`}"},
    {SEQ2SEQ + FOR_VALIDATION, "d.csv", "prefix,input_text,target_text\na,b,ab\nb,a,\n"},
    {MLM + FOR_VALIDATION, "d.txt", "a b ab cafe\n\nb a, b a b a b a b a b a b\n"},
    {SPAN_CORRUPTION + OTHER_OPTIONS, "d.txt", "a b ab\nb a b a b a b\n"},
    {BERT_QA + FOR_VALIDATION + NO_TOKENIZER, "d.jsonl",
     "{`id`: 1, `input_ids`: [2,5,3,6,3,0], `token_type_ids`: [0,0,0,1,1,0], "
     "`attention_mask`: [1,1,1,1,1,0], `start`: 3, `end`: 3}"},
    {MLM + NO_TOKENIZER, "d.jsonl", "{`input_ids`: [2,4,3], `labels`: [-100,5,-100]}"},
    {SEQ2SEQ + FOR_VALIDATION + NO_TOKENIZER, "d.jsonl", "{`input_ids`: [5,1], `labels`: [6,1]}"},
    {CLASSIFICATION, "d.jsonl", "{`input_ids`: [2], `labels`: 1}\n{`input_ids`: [3], `labels`: 0}"},
    {0},
};

static Tokenizer *wordpiece, *unigram, *bpe;

static Tokenizer *load_seed(void) {
    seed_unpack("tokenizer");
    seed_discard();
    Tokenizer *tokenizer = tokenizer_load("tokenizer", &fuzz_error);
    MUST(tokenizer);
    return tokenizer;
}

void datasets_start(void) {
    fuzz_start();
    seed_put_wordpiece();
    wordpiece = load_seed();
    seed_put_unigram("spiece.model");
    unigram = load_seed();
    seed_put_bpe();
    bpe = load_seed();
}

static DataSpec spec_for(uint8_t setting) {
    static const char *const NAMES[] = {
        "qa", "qa", "seq2seq", "mlm", "span_corruption", "classification", "qa", "qa"};
    static const char *const LABELS[] = {"yes", "no"};
    const int task = setting % COUNT_OF(NAMES);
    const bool t5 = task == T5_QA || task == SEQ2SEQ || task == SPAN_CORRUPTION;
    DataSpec spec = {
        .options = {.token_cache_dir = "cache",
                    .max_seq_length = LENGTH,
                    .doc_stride = 3,
                    .hash = config_hash_data_options},
        .encoder_decoder = t5,
        .vocabulary_size = VOCABULARY,
        .type_count = t5 ? 0 : TYPES,
    };
    task_apply(task_find(NAMES[task], t5), &spec);
    if (!(setting & NO_TOKENIZER))
        spec.tokenizer = t5 ? unigram : task == ROBERTA_QA ? bpe : wordpiece;
    if (setting & OTHER_OPTIONS) {
        spec.options.line_by_line = spec.options.version_2_with_negative = true;
        spec.options.max_samples[SPLIT_VALIDATION] = 1;
        spec.options.source_column = task == SEQ2SEQ ? "en" : NULL;
        spec.options.target_column = "de";
        spec.options.source_prefix = "a: ";
        spec.label_names = LABELS;
        spec.label_count = COUNT_OF(LABELS);
    }
    return spec;
}

Dataset *open_with(uint8_t setting, const char *path) {
    const Split split = setting & FOR_TEST         ? SPLIT_TEST
                        : setting & FOR_VALIDATION ? SPLIT_VALIDATION
                                                   : SPLIT_TRAIN;
    DataSpec spec = spec_for(setting);
    spec.options.files[split] = path;
    fuzz_empty("cache");
    if ((setting & UNKNOWN_TASK) == UNKNOWN_TASK) {
        const Task *task = task_from_data(&spec.options, spec.encoder_decoder, &fuzz_error);
        if (!fuzz_accepted(task))
            return NULL;
        task_apply(task, &spec);
    }
    MUST(spec_resolve(&spec, &fuzz_error));
    Dataset *dataset = dataset_open(&spec, split, NULL, &fuzz_error);
    return fuzz_accepted(dataset) ? dataset : NULL;
}

static void assert_below(const int32_t *values, int32_t count, int32_t limit) {
    for (int32_t i = 0; i < count; i++)
        ASSERT(values[i] >= 0 && values[i] < limit);
}

static void assert_fits(const Dataset *dataset, const Example *example) {
    const DatasetInfo *info = &dataset->info;
    ASSERT(example->length >= 1 && example->length <= info->longest.source);
    const bool tags = task_has(task_of(&dataset->spec), FEATURE_TAGS);
    ASSERT(info->longest.source <= LENGTH);
    ASSERT(example->target_length <= (tags ? example->length : info->longest.target));
    assert_below(example->ids, example->length, VOCABULARY);
    assert_below(example->targets, example->target_length, tags ? info->label_count : VOCABULARY);
    if (tags || task_of(&dataset->spec)->head == &MASKED_LM_HEAD)
        assert_below(example->masked, example->target_length, example->length);
    for (int32_t i = 0; example->types && i < example->length; i++)
        ASSERT(example->types[i] < TYPES);
    ASSERT(example->start >= 0 && example->start <= example->end && example->end < example->length);
    if (info->label_count > 0 && !info->regression)
        ASSERT(example->label >= -!info->has_answers && example->label < info->label_count);
}

static void score(Scorer *scorer, const Dataset *dataset, const Example *example) {
    const int64_t count = max64(2 * example->length, dataset->info.label_count);
    float *logits = NEW(float, count);
    for (int64_t i = 0; i < count; i++)
        logits[i] = (float)random_unit(random_at((uint64_t)example->length, (uint64_t)i));
    /* Each task reads the fields that its kind of output has. */
    const bool generates = dataset->spec.task->features & FEATURE_GENERATION;
    scorer_add(scorer, &(ExampleOutput){logits, 2, generates ? example->ids : example->targets,
                                        .count = example->length});
    free(logits);
}

static void assert_prints_json(const Dataset *dataset) {
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    ASSERT(stream);
    dataset_print(dataset, stream);
    ASSERT(fclose(stream) == 0);
    int64_t lines = 0;
    for (char *rest = text; rest && *rest; lines++)
        assert_json(slice_of(strsep(&rest, "\n")));
    ASSERT(lines == dataset->info.count);
    free(text);
}

/* Tasks differ in the files that they write, and a few write none. */
static void assert_outputs_are_json(void) {
    glob_t found = {0};
    const int status = glob("cache/eval_*.json*", 0, NULL, &found);
    ASSERT(status == 0 || status == GLOB_NOMATCH);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        Mapping file;
        MUST(file_map(found.gl_pathv[i], &file, &fuzz_error));
        if (strstr(found.gl_pathv[i], ".jsonl")) {
            char *text = xstrndup((const char *)file.bytes, (size_t)file.size);
            for (char *rest = text; rest && *rest;)
                assert_json(slice_of(strsep(&rest, "\n")));
            free(text);
        } else {
            assert_json((Slice){(const char *)file.bytes, (size_t)file.size});
        }
        file_unmap(&file);
    }
    globfree(&found);
}

void use_and_close(Dataset *dataset) {
    void *storage = xmalloc(dataset->info.storage_bytes);
    Scorer *scorer = scorer_open(dataset);
    for (int64_t i = 0; i < min64(dataset->info.count, MOST_EXAMPLES); i++) {
        Example example;
        dataset_example(dataset, i, 0, storage, &example);
        assert_fits(dataset, &example);
        score(scorer, dataset, &example);
    }
    Metrics metrics;
    MUST(scorer_finish(scorer, "cache", "eval", &metrics, &fuzz_error));
    assert_outputs_are_json();
    if (dataset->info.count <= MOST_EXAMPLES)
        assert_prints_json(dataset);
    scorer_close(scorer);
    free(storage);
    dataset_close(dataset);
}
