/* tokenizer.json describes a pipeline of components. We run three fixed pipelines, so a component
 * either sets options of the one that the model belongs to, or is refused. */
#include <string.h>

#include "data/tokenizers/files/base64.h"
#include "data/tokenizers/files/load.h"

typedef struct {
    TokenizerLoader *loader;
    Tokenizer *tokenizer;
    JsonFile file;
    bool splits_words;    /* the pre-tokenizer that the algorithm relies on was there */
    bool states_trimming; /* a post-processor that can trim offsets was there */
    SpaceRules spaces;    /* as the file has them */
    bool strips_last;     /* a Strip came after the character map */
} Reader;

typedef bool ComponentFn(Reader *reader, const Json *part);

static bool has_text(const Json *object, const char *key, const char *text) {
    const char *value = json_text(json_get(object, key));
    return value && strcmp(value, text) == 0;
}

static Slice string_slice(const Json *string) {
    return (Slice){string->text, string->length};
}

/* Refuses a setting that we do not implement, unless it is absent, null, empty, zero, or the
 * boolean that changes nothing. */
static bool refuse_unless(Reader *reader, const Json *part, const char *key, bool harmless) {
    const Json *value = json_setting(part, key);
    double number;
    if (!value || has_text(part, key, "") || (json_to_double(value, &number) && number == 0) ||
        (value->type == JSON_BOOL && value->boolean == harmless))
        return true;
    return json_file_reject(&reader->file, value, "this value of %s is not supported", key);
}

static bool read_wordpiece(Reader *reader, const Json *model) {
    Tokenizer *tokenizer = reader->tokenizer;
    const JsonFile *file = &reader->file;
    tokenizer_set_family(tokenizer, tokenizer_choose_family(reader->loader, &BERT_TOKENIZER));
    tokenizer->options.clean = tokenizer->options.space_chinese = false; /* without a normalizer */
    const char *prefix = json_text(json_get(model, "continuing_subword_prefix"));
    if (prefix) {
        free(tokenizer->wordpiece.prefix);
        tokenizer->wordpiece.prefix = xstrdup(prefix);
    }
    if (!json_file_count(file, model, "max_input_chars_per_word", INT32_MAX,
                         &tokenizer->wordpiece.max_word) ||
        !tokenizer_read_piece_ids(tokenizer, file, json_get(model, "vocab")))
        return false;
    const char *unknown = json_text(json_get(model, "unk_token"));
    tokenizer->vocabulary.unknown = unknown ? pieces_find(&tokenizer->pieces, unknown) : -1;
    return true;
}

static bool read_unigram(Reader *reader, const Json *model) {
    Tokenizer *tokenizer = reader->tokenizer;
    const JsonFile *file = &reader->file;
    const Json *vocab = json_get(model, "vocab");
    /* T5's may yet turn out to be XLM-R's, by its template. */
    tokenizer_set_family(tokenizer, tokenizer_choose_family(reader->loader, &T5_TOKENIZER));
    int64_t unknown = -1;
    const bool ignores_fallback = tokenizer->family == &DEBERTA_TOKENIZER;
    if (!(ignores_fallback || refuse_unless(reader, model, "byte_fallback", false)) ||
        !json_file_expect(file, vocab, JSON_ARRAY, "the vocabulary") ||
        !json_file_count(file, model, "unk_id", (int64_t)vocab->length - 1, &unknown))
        return false;
    JSON_EACH(entry, vocab) {
        double score;
        if (entry->type != JSON_ARRAY || entry->length != 2 || !json_text(&entry->items[0]) ||
            !json_to_double(&entry->items[1], &score))
            return json_file_reject(file, entry, "each entry must be a token and its score");
        if (!unigram_add_piece(tokenizer, string_slice(&entry->items[0]), score, file->error))
            return json_file_locate_error(file, entry);
    }
    pieces_index(&tokenizer->pieces);
    tokenizer->vocabulary.unknown = (int32_t)unknown;
    return true;
}

static bool read_merge(Tokenizer *tokenizer, const Json *merge, Error *error) {
    if (merge->type == JSON_STRING)
        return bpe_add_merge_line(tokenizer, string_slice(merge), error);
    if (merge->type != JSON_ARRAY || merge->length != 2 || !json_text(&merge->items[0]) ||
        !json_text(&merge->items[1]))
        return input_error(error, "a merge must be two tokens");
    return bpe_add_merge(tokenizer, string_slice(&merge->items[0]), string_slice(&merge->items[1]),
                         error);
}

static bool read_bpe(Reader *reader, const Json *model) {
    static const char *const LACKING[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", "byte_fallback", "ignore_merges"};
    const JsonFile *file = &reader->file;
    const Json *merges = json_get(model, "merges");
    tokenizer_set_family(reader->tokenizer, &ROBERTA_TOKENIZER);
    for (int i = 0; i < COUNT_OF(LACKING); i++)
        if (!refuse_unless(reader, model, LACKING[i], false))
            return false;
    if (!tokenizer_read_piece_ids(reader->tokenizer, file, json_get(model, "vocab")) ||
        !json_file_expect(file, merges, JSON_ARRAY, "merges"))
        return false;
    JSON_EACH(merge, merges) {
        if (!read_merge(reader->tokenizer, merge, file->error))
            return json_file_locate_error(file, merge);
    }
    return true;
}

static bool read_model(Reader *reader, const Json *model) {
    if (!json_file_expect(&reader->file, model, JSON_OBJECT, "a tokenizer's model"))
        return false;
    const char *type = json_text(json_get(model, "type"));
    if (!type) /* early files do not say */
        type = json_get(model, "merges")                       ? BYTE_BPE.name
               : json_is(json_get(model, "vocab"), JSON_ARRAY) ? UNIGRAM.name
                                                               : WORDPIECE.name;
    if (strcmp(type, WORDPIECE.name) == 0)
        return read_wordpiece(reader, model);
    if (strcmp(type, UNIGRAM.name) == 0)
        return read_unigram(reader, model);
    if (strcmp(type, BYTE_BPE.name) == 0)
        return read_bpe(reader, model);
    return json_file_reject(&reader->file, model,
                            "the model %s is not supported; WordPiece, Unigram and BPE are", type);
}

static bool read_bert_normalizer(Reader *reader, const Json *part) {
    TokenizerOptions *options = &reader->tokenizer->options;
    const JsonFile *file = &reader->file;
    options->clean = options->space_chinese = options->lowercase = true;
    if (!json_file_bool(file, part, "lowercase", &options->lowercase))
        return false;
    options->strip_accents = options->lowercase;
    return json_file_bool(file, part, "strip_accents", &options->strip_accents) &&
           json_file_bool(file, part, "clean_text", &options->clean) &&
           json_file_bool(file, part, "handle_chinese_chars", &options->space_chinese);
}

static bool read_precompiled(Reader *reader, const Json *part) {
    const JsonFile *file = &reader->file;
    const Json *text = json_setting(part, "precompiled_charsmap");
    if (!text)
        return true;
    char *blob = NULL;
    bool ok = json_text(text) && base64_decode(string_slice(text), &blob)
                  ? charmap_load(&reader->tokenizer->unigram.charmap, (Slice){blob, arrlenu(blob)},
                                 file->error)
                  : input_error(file->error, "precompiled_charsmap must be text in base 64");
    arrfree(blob);
    return ok || json_file_locate_error(file, text);
}

static bool read_nfc(Reader *reader, const Json *part) {
    reader->tokenizer->bpe.nfc = true;
    return true;
}

/* The classes of T5 and XLM-R would ignore a step of DeBERTa's, which must then be a mistake. */
static bool read_step(Reader *reader, const Json *part, bool *step) {
    *step = true;
    return reader->loader->is_generic || reader->tokenizer->family == &DEBERTA_TOKENIZER ||
           json_file_reject(&reader->file, part,
                            "%s is not supported here with a Unigram model, unless the "
                            "tokenizer_class is DebertaV2Tokenizer or PreTrainedTokenizerFast",
                            json_text(json_get(part, "type")));
}

static bool read_lowercase(Reader *reader, const Json *part) {
    return read_step(reader, part, &reader->tokenizer->unigram.steps.lowercase);
}

static bool read_unigram_nfc(Reader *reader, const Json *part) {
    return read_step(reader, part, &reader->tokenizer->unigram.steps.nfc);
}

static bool read_punctuation(Reader *reader, const Json *part) {
    if (reader->splits_words ||
        (json_get(part, "behavior") && !has_text(part, "behavior", "Isolated")))
        return json_file_reject(
            &reader->file, part,
            "Punctuation is supported only before Metaspace, with the behavior Isolated");
    return read_step(reader, part, &reader->tokenizer->unigram.steps.isolate_punctuation);
}

static bool read_replace(Reader *reader, const Json *part) {
    if (has_text(json_get(part, "pattern"), "Regex", SQUEEZE_PATTERN) &&
        has_text(part, "content", " "))
        return read_step(reader, part, &reader->tokenizer->unigram.steps.squeeze);
    reader->spaces.collapse = true;
    return (has_text(json_get(part, "pattern"), "Regex", " {2,}") &&
            (has_text(part, "content", " ") || has_text(part, "content", WORD_MARK))) ||
           json_file_reject(&reader->file, part,
                            "the normalizer Replace is supported only for runs of spaces");
}

static bool read_strip(Reader *reader, const Json *part) {
    reader->strips_last = reader->tokenizer->unigram.charmap.size > 0;
    return json_file_bool(&reader->file, part, "strip_left", &reader->spaces.strip_left) &&
           json_file_bool(&reader->file, part, "strip_right", &reader->spaces.strip_right);
}

static bool read_whitespace_split(Reader *reader, const Json *part) {
    reader->spaces.keep = false;
    return true;
}

static bool read_word_splitter(Reader *reader, const Json *part) {
    reader->splits_words = true;
    return true;
}

static bool read_metaspace(Reader *reader, const Json *part) {
    bool *prefix = &reader->tokenizer->options.prefix_space;
    if (!has_text(part, "replacement", WORD_MARK))
        return json_file_reject(&reader->file, part, "Metaspace's replacement must be " WORD_MARK);
    *prefix = !has_text(part, "prepend_scheme", "never");
    reader->spaces.prefix_only_first = has_text(part, "prepend_scheme", "first");
    return json_file_bool(&reader->file, part, "add_prefix_space", prefix) &&
           refuse_unless(reader, part, "split", true) && read_word_splitter(reader, part);
}

static bool read_byte_level(Reader *reader, const Json *part) {
    return json_file_bool(&reader->file, part, "add_prefix_space",
                          &reader->tokenizer->options.prefix_space) &&
           refuse_unless(reader, part, "use_regex", true) && read_word_splitter(reader, part);
}

static bool read_trimming(Reader *reader, const Json *part) {
    Tokenizer *tokenizer = reader->tokenizer;
    reader->states_trimming = true;
    return tokenizer->family->algorithm != &BYTE_BPE ||
           json_file_bool(&reader->file, part, "trim_offsets", &tokenizer->options.trim_offsets);
}

static bool read_wordpiece_decoder(Reader *reader, const Json *part) {
    return json_file_bool(&reader->file, part, "cleanup",
                          &reader->tokenizer->options.clean_up_pieces);
}

static bool reject_post_processor(Reader *reader, const Json *part) {
    return json_file_reject(
        &reader->file, part,
        "this post_processor is not supported: it must put at most two known "
        "tokens before, between and after the texts, with type 0 up to the second");
}

static bool extend_run(SpecialRun *run, const Json *value) {
    int64_t id;
    if (run->count == COUNT_OF(run->ids) || !json_to_int(value, &id) || id < 0 || id >= MAX_PIECES)
        return false;
    run->ids[run->count++] = (int32_t)id;
    return true;
}

/* The same, for a token that is given as [text, id]. */
static bool extend_run_by_name(SpecialRun *run, const Json *part, const char *key) {
    const Json *token = json_get(part, key);
    return json_is(token, JSON_ARRAY) && token->length == 2 && extend_run(run, &token->items[1]);
}

static bool read_cls_and_sep(Reader *reader, const Json *part) {
    Vocabulary *vocabulary = &reader->tokenizer->vocabulary;
    bool bert = has_text(part, "type", "BertProcessing");
    bool ok = !reader->loader->has_template &&
              extend_run_by_name(&vocabulary->before, part, "cls") &&
              extend_run_by_name(&vocabulary->between, part, "sep") &&
              (bert || extend_run_by_name(&vocabulary->between, part, "sep")) &&
              extend_run_by_name(&vocabulary->after, part, "sep");
    vocabulary->second_type = bert;
    reader->loader->has_template = true;
    return ok ? read_trimming(reader, part) : reject_post_processor(reader, part);
}

/* Sorts a template's tokens into the runs around its `texts` texts. */
static bool read_runs(const Json *part, const char *key, int texts, SpecialRun *runs,
                      int64_t *second_type) {
    const Json *steps = json_get(part, key);
    int passed = 0;
    if (!json_is(steps, JSON_ARRAY))
        return false;
    JSON_EACH(step, steps) {
        const Json *text = json_get(step, "Sequence"), *token = json_get(step, "SpecialToken");
        int64_t type;
        if (!json_to_int(json_get(text ? text : token, "type_id"), &type))
            return false;
        if (text && (++passed > texts || !has_text(text, "id", passed == 1 ? "A" : "B")))
            return false;
        if (text && passed == 2)
            *second_type = type;
        if (type != (passed == 2 ? *second_type : 0) || type < 0 || type > UINT8_MAX)
            return false;
        if (text)
            continue;
        const char *name = json_text(json_get(token, "id"));
        const Json *ids =
            name ? json_get(json_get(json_get(part, "special_tokens"), name), "ids") : NULL;
        if (!ids || ids->type != JSON_ARRAY || ids->length != 1 ||
            !extend_run(&runs[passed], ids->items))
            return false;
    }
    return passed == texts;
}

static bool read_template(Reader *reader, const Json *part) {
    SpecialRun single[2] = {0}, pair[3] = {0};
    int64_t second_type = 0;
    if (reader->loader->has_template || !read_runs(part, "single", 1, single, &second_type) ||
        !read_runs(part, "pair", 2, pair, &second_type) ||
        !special_runs_equal(single[0], pair[0]) || !special_runs_equal(single[1], pair[2]))
        return reject_post_processor(reader, part);
    Vocabulary *vocabulary = &reader->tokenizer->vocabulary;
    vocabulary->before = pair[0];
    vocabulary->between = pair[1];
    vocabulary->after = pair[2];
    vocabulary->second_type = (uint8_t)second_type;
    reader->loader->has_template = true;
    return true;
}

static const struct {
    const char *stage, *type;
    const TokenizerAlgorithm *algorithm; /* NULL for any */
    ComponentFn *read; /* NULL if the algorithm already does what the component does */
} COMPONENTS[] = {
    {"normalizer", "BertNormalizer", &WORDPIECE, read_bert_normalizer},
    {"normalizer", "Precompiled", &UNIGRAM, read_precompiled},
    {"normalizer", "Replace", &UNIGRAM, read_replace},
    {"normalizer", "Strip", &UNIGRAM, read_strip},
    {"normalizer", "Lowercase", &UNIGRAM, read_lowercase},
    {"normalizer", "NFC", &UNIGRAM, read_unigram_nfc},
    {"normalizer", "NFC", &BYTE_BPE, read_nfc},
    {"pre_tokenizer", "BertPreTokenizer", &WORDPIECE, read_word_splitter},
    {"pre_tokenizer", "WhitespaceSplit", &UNIGRAM, read_whitespace_split},
    {"pre_tokenizer", "Punctuation", &UNIGRAM, read_punctuation},
    {"pre_tokenizer", "Metaspace", &UNIGRAM, read_metaspace},
    {"pre_tokenizer", "ByteLevel", &BYTE_BPE, read_byte_level},
    {"post_processor", "TemplateProcessing", NULL, read_template},
    {"post_processor", "BertProcessing", NULL, read_cls_and_sep},
    {"post_processor", "RobertaProcessing", NULL, read_cls_and_sep},
    {"post_processor", "ByteLevel", &BYTE_BPE, read_trimming},
    {"decoder", "WordPiece", &WORDPIECE, read_wordpiece_decoder},
    {"decoder", "Metaspace", &UNIGRAM, NULL},
    {"decoder", "ByteLevel", &BYTE_BPE, NULL},
};

static bool read_part(Reader *reader, const char *stage, const Json *part) {
    const TokenizerAlgorithm *algorithm = reader->tokenizer->family->algorithm;
    for (int i = 0; i < COUNT_OF(COMPONENTS); i++)
        if (strcmp(COMPONENTS[i].stage, stage) == 0 && has_text(part, "type", COMPONENTS[i].type) &&
            (!COMPONENTS[i].algorithm || COMPONENTS[i].algorithm == algorithm))
            return !COMPONENTS[i].read || COMPONENTS[i].read(reader, part);
    const char *type = json_text(json_get(part, "type"));
    return json_file_reject(&reader->file, part, "the %s %s is not supported with a %s model",
                            stage, type ? type : "of no type", algorithm->name);
}

/* A stage is nothing, one component, or a Sequence that lists several under `list_key`. */
static bool read_stage(Reader *reader, const char *stage, const char *list_key) {
    const Json *part = json_setting(reader->file.root, stage), *list = json_get(part, list_key);
    if (!has_text(part, "type", "Sequence"))
        return !part || read_part(reader, stage, part);
    if (!json_file_expect(&reader->file, list, JSON_ARRAY, list_key))
        return false;
    JSON_EACH(item, list) {
        if (!read_part(reader, stage, item))
            return false;
    }
    return true;
}

static bool read_added_tokens(Reader *reader, const Json *list) {
    if (!json_file_expect(&reader->file, list, JSON_ARRAY, "added_tokens"))
        return false;
    JSON_EACH(token, list) {
        AddedToken *added = added_read(reader->tokenizer, &reader->file, token, false);
        if (!added || !added_read_id(added, &reader->file, json_get(token, "id")))
            return false;
    }
    return true;
}

/* A named class has its own rules for spaces and its own special tokens round a text. A generic
 * class has only those of the file. */
static void drop_class_defaults(Reader *reader) {
    Tokenizer *tokenizer = reader->tokenizer;
    SpaceRules spaces = reader->spaces;
    if (tokenizer->family->algorithm == &UNIGRAM)
        tokenizer->unigram.spaces =
            spaces.keep ? spaces : (SpaceRules){.prefix_only_first = spaces.prefix_only_first};
    tokenizer->unigram.strips_first = spaces.keep && (spaces.strip_left || spaces.strip_right) &&
                                      tokenizer->unigram.charmap.size > 0 && !reader->strips_last;
    tokenizer->options.trim_offsets &= reader->states_trimming;
    if (!reader->loader->has_template)
        tokenizer->vocabulary.second_type = 1;
    reader->loader->has_template = true;
}

static bool read_root(Reader *reader, const Json *root) {
    Tokenizer *tokenizer = reader->tokenizer;
    if (!read_model(reader, json_get(root, "model")) ||
        !read_stage(reader, "normalizer", "normalizers") ||
        !read_stage(reader, "pre_tokenizer", "pretokenizers") ||
        !read_stage(reader, "post_processor", "processors") ||
        !read_stage(reader, "decoder", "decoders"))
        return false;
    if (!reader->splits_words)
        return json_file_reject(&reader->file, json_get(root, "pre_tokenizer"),
                                "the pre_tokenizer must be BertPreTokenizer for WordPiece, "
                                "Metaspace for Unigram or ByteLevel for BPE");
    if (reader->loader->is_generic && has_unigram_steps(tokenizer->unigram.steps) &&
        (tokenizer->unigram.charmap.size || !reader->spaces.keep))
        return json_file_reject(&reader->file, root,
                                "Lowercase, NFC, Punctuation and a Replace of white space are not "
                                "supported together with Precompiled or WhitespaceSplit");
    if (tokenizer->family == &T5_TOKENIZER && tokenizer->vocabulary.before.count)
        tokenizer->family = &XLMR_TOKENIZER;
    if (reader->loader->is_generic)
        drop_class_defaults(reader);
    /* These are defaults, which tokenizer_config.json may override. */
    tokenizer->vocabulary.truncates_left =
        has_text(json_get(root, "truncation"), "direction", "Left");
    tokenizer->vocabulary.pads_left = has_text(json_get(root, "padding"), "direction", "Left");
    const Json *added = json_setting(root, "added_tokens");
    return !added || read_added_tokens(reader, added);
}

bool tokenizer_read_json(TokenizerLoader *loader) {
    Reader reader = {.loader = loader, .tokenizer = loader->tokenizer, .spaces.keep = true};
    bool ok = json_file_open(&reader.file, loader->path, loader->error) &&
              read_root(&reader, reader.file.root);
    json_file_close(&reader.file);
    return ok;
}
