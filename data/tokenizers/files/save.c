/* Whatever a tokenizer was read from, it is saved as tokenizer.json and a tokenizer_config.json
 * that leaves nothing to defaults. Both are read in preference to any other files there. ByT5's has
 * only the second, as tokenizer.json cannot describe it. */
#include <string.h>

#include "base/file.h"
#include "base/json_writer.h"
#include "data/tokenizers/files/base64.h"
#include "data/tokenizers/internal.h"

static void put_piece(JsonWriter *out, const char *key, const Tokenizer *tokenizer, int32_t id) {
    Slice piece = pieces_text(&tokenizer->pieces, id);
    if (id < 0)
        json_put_null(out, key);
    else
        json_put_text(out, key, piece.bytes, piece.length);
}

/* The text of a piece as a C string, which the caller frees. */
static char *piece_name(const Tokenizer *tokenizer, int32_t id) {
    Slice piece = pieces_text(&tokenizer->pieces, id);
    return xstrndup(piece.bytes, piece.length);
}

static void begin_part(JsonWriter *out, const char *key, const char *type) {
    json_begin_object(out, key);
    json_put_string(out, "type", type);
}

static void put_empty_part(JsonWriter *out, const char *key, const char *type) {
    begin_part(out, key, type);
    json_end(out);
}

static int by_id(const void *a, const void *b) {
    return ((const AddedToken *)a)->id - ((const AddedToken *)b)->id;
}

/* tokenizer.json has a list with ids inside; the config has an object with ids as keys. */
static void put_added(JsonWriter *out, const Tokenizer *tokenizer, bool keyed) {
    size_t count = shlenu(tokenizer->added);
    AddedToken *sorted = NEW(AddedToken, count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = tokenizer->added[i];
    qsort(sorted, count, sizeof *sorted, by_id);
    for (const AddedToken *added = sorted; added < sorted + count; added++) {
        char *id = xformat("%d", added->id);
        json_begin_object(out, keyed ? id : NULL);
        if (!keyed)
            json_put_int(out, "id", added->id);
        json_put_string(out, "content", added->key);
        json_put_bool(out, "single_word", added->single_word);
        json_put_bool(out, "lstrip", added->lstrip);
        json_put_bool(out, "rstrip", added->rstrip);
        json_put_bool(out, "normalized", added->normalized);
        json_put_bool(out, "special", added->special);
        json_end(out);
        free(id);
    }
    free(sorted);
}

static void put_piece_ids(JsonWriter *out, const Tokenizer *tokenizer) {
    json_begin_object(out, "vocab");
    for (int32_t id = 0; id < tokenizer->own_pieces; id++) {
        char *name = piece_name(tokenizer, id);
        if (*name)
            json_put_int(out, name, id);
        free(name);
    }
    json_end(out);
}

static void put_wordpiece(JsonWriter *out, const Tokenizer *tokenizer) {
    const TokenizerOptions *options = &tokenizer->options;
    begin_part(out, "normalizer", "BertNormalizer");
    json_put_bool(out, "clean_text", options->clean);
    json_put_bool(out, "handle_chinese_chars", options->space_chinese);
    json_put_bool(out, "strip_accents", options->strip_accents);
    json_put_bool(out, "lowercase", options->lowercase);
    json_end(out);
    put_empty_part(out, "pre_tokenizer", "BertPreTokenizer");

    begin_part(out, "decoder", "WordPiece");
    json_put_string(out, "prefix", tokenizer->wordpiece.prefix);
    json_put_bool(out, "cleanup", options->clean_up_pieces);
    json_end(out);

    begin_part(out, "model", WORDPIECE.name);
    put_piece(out, "unk_token", tokenizer, tokenizer->vocabulary.unknown);
    json_put_string(out, "continuing_subword_prefix", tokenizer->wordpiece.prefix);
    json_put_int(out, "max_input_chars_per_word", tokenizer->wordpiece.max_word);
    put_piece_ids(out, tokenizer);
    json_end(out);
}

static void put_metaspace(JsonWriter *out, const char *key, const Tokenizer *tokenizer) {
    begin_part(out, key, "Metaspace");
    json_put_string(out, "replacement", WORD_MARK);
    json_put_string(out, "prepend_scheme",
                    !tokenizer->options.prefix_space              ? "never"
                    : tokenizer->unigram.spaces.prefix_only_first ? "first"
                                                                  : "always");
    json_put_bool(out, "split", true);
    json_end(out);
}

static void put_precompiled(JsonWriter *out, const char *key, const Charmap *charmap) {
    if (charmap->size == 0)
        return;
    char *text = NULL;
    base64_encode((Slice){charmap->blob, charmap->size}, &text);
    begin_part(out, key, "Precompiled");
    json_put_text(out, "precompiled_charsmap", text, arrlenu(text));
    json_end(out);
    arrfree(text);
}

static void put_replace_by_space(JsonWriter *out, const char *pattern) {
    begin_part(out, NULL, "Replace");
    json_begin_object(out, "pattern");
    json_put_string(out, "Regex", pattern);
    json_end(out);
    json_put_string(out, "content", " ");
    json_end(out);
}

static void put_unigram_normalizer(JsonWriter *out, const Tokenizer *tokenizer) {
    const SpaceRules *spaces = &tokenizer->unigram.spaces;
    if (!spaces->keep) {
        put_precompiled(out, "normalizer", &tokenizer->unigram.charmap);
        return;
    }
    begin_part(out, "normalizer", "Sequence");
    json_begin_array(out, "normalizers");
    if (!tokenizer->unigram.strips_first)
        put_precompiled(out, NULL, &tokenizer->unigram.charmap);
    if (tokenizer->unigram.steps.lowercase)
        put_empty_part(out, NULL, "Lowercase");
    if (tokenizer->unigram.steps.squeeze)
        put_replace_by_space(out, SQUEEZE_PATTERN);
    if (tokenizer->unigram.steps.nfc)
        put_empty_part(out, NULL, "NFC");
    begin_part(out, NULL, "Strip");
    json_put_bool(out, "strip_left", spaces->strip_left);
    json_put_bool(out, "strip_right", spaces->strip_right);
    json_end(out);
    if (tokenizer->unigram.strips_first)
        put_precompiled(out, NULL, &tokenizer->unigram.charmap);
    if (spaces->collapse)
        put_replace_by_space(out, " {2,}");
    json_end(out);
    json_end(out);
}

static void put_unigram(JsonWriter *out, const Tokenizer *tokenizer) {
    put_unigram_normalizer(out, tokenizer);
    begin_part(out, "pre_tokenizer", "Sequence");
    json_begin_array(out, "pretokenizers");
    if (!tokenizer->unigram.spaces.keep)
        put_empty_part(out, NULL, "WhitespaceSplit");
    if (tokenizer->unigram.steps.isolate_punctuation) {
        begin_part(out, NULL, "Punctuation");
        json_put_string(out, "behavior", "Isolated");
        json_end(out);
    }
    put_metaspace(out, NULL, tokenizer);
    json_end(out);
    json_end(out);
    put_metaspace(out, "decoder", tokenizer);

    begin_part(out, "model", UNIGRAM.name);
    json_put_int(out, "unk_id", tokenizer->vocabulary.unknown);
    json_begin_array(out, "vocab");
    for (int32_t id = 0; id < tokenizer->own_pieces; id++) {
        json_begin_array(out, NULL);
        put_piece(out, NULL, tokenizer, id);
        json_put_double(out, NULL, tokenizer->unigram.scores[id]);
        json_end(out);
    }
    json_end(out);
    json_end(out);
}

static void put_byte_level(JsonWriter *out, const char *key, const Tokenizer *tokenizer) {
    begin_part(out, key, "ByteLevel");
    json_put_bool(out, "add_prefix_space", tokenizer->options.prefix_space);
    json_put_bool(out, "trim_offsets", tokenizer->options.trim_offsets);
    json_end(out);
}

static int by_rank(const void *a, const void *b) {
    return ((const BpeMerge *)a)->rank - ((const BpeMerge *)b)->rank;
}

static void put_bpe(JsonWriter *out, const Tokenizer *tokenizer) {
    if (tokenizer->bpe.nfc)
        put_empty_part(out, "normalizer", "NFC");
    put_byte_level(out, "pre_tokenizer", tokenizer);
    put_byte_level(out, "decoder", tokenizer);

    size_t count = hmlenu(tokenizer->bpe.merges);
    BpeMerge *sorted = NEW(BpeMerge, count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = tokenizer->bpe.merges[i];
    qsort(sorted, count, sizeof *sorted, by_rank);

    begin_part(out, "model", BYTE_BPE.name);
    put_piece_ids(out, tokenizer);
    json_begin_array(out, "merges");
    for (const BpeMerge *merge = sorted; merge < sorted + count; merge++) {
        json_begin_array(out, NULL);
        put_piece(out, NULL, tokenizer, (int32_t)(merge->key >> 32));
        put_piece(out, NULL, tokenizer, (int32_t)(merge->key & UINT32_MAX));
        json_end(out);
    }
    json_end(out);
    json_end(out);
    free(sorted);
}

static void put_step(JsonWriter *out, const char *kind, const char *name, int type) {
    json_begin_object(out, NULL);
    json_begin_object(out, kind);
    json_put_string(out, "id", name);
    json_put_int(out, "type_id", type);
    json_end(out);
    json_end(out);
}

static void put_run(JsonWriter *out, const Tokenizer *tokenizer, SpecialRun run, int type) {
    for (int32_t i = 0; i < run.count; i++) {
        char *name = piece_name(tokenizer, run.ids[i]);
        put_step(out, "SpecialToken", name, type);
        free(name);
    }
}

static void put_steps(JsonWriter *out, const Tokenizer *tokenizer, bool pair) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    json_begin_array(out, pair ? "pair" : "single");
    put_run(out, tokenizer, vocabulary->before, 0);
    put_step(out, "Sequence", "A", 0);
    if (pair) {
        put_run(out, tokenizer, vocabulary->between, 0);
        put_step(out, "Sequence", "B", tokenizer->template_second_type);
    }
    put_run(out, tokenizer, vocabulary->after, pair ? tokenizer->template_second_type : 0);
    json_end(out);
}

static bool run_holds(SpecialRun run, int32_t id) {
    return (run.count > 0 && run.ids[0] == id) || (run.count > 1 && run.ids[1] == id);
}

static void put_template(JsonWriter *out, const char *key, const Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    begin_part(out, key, "TemplateProcessing");
    put_steps(out, tokenizer, false);
    put_steps(out, tokenizer, true);
    json_begin_object(out, "special_tokens");
    for (int32_t id = 0; id < vocabulary->size; id++) {
        if (!run_holds(vocabulary->before, id) && !run_holds(vocabulary->between, id) &&
            !run_holds(vocabulary->after, id))
            continue;
        char *name = piece_name(tokenizer, id);
        json_begin_object(out, name);
        json_put_string(out, "id", name);
        json_begin_array(out, "ids");
        json_put_int(out, NULL, id);
        json_end(out);
        json_begin_array(out, "tokens");
        json_put_string(out, NULL, name);
        json_end(out);
        json_end(out);
        free(name);
    }
    json_end(out);
    json_end(out);
}

static void put_tokenizer(JsonWriter *out, const Tokenizer *tokenizer) {
    const TokenizerAlgorithm *algorithm = tokenizer->family->algorithm;
    json_put_string(out, "version", "1.0");
    json_begin_array(out, "added_tokens");
    put_added(out, tokenizer, false);
    json_end(out);
    if (algorithm == &BYTE_BPE) {
        begin_part(out, "post_processor", "Sequence");
        json_begin_array(out, "processors");
        put_byte_level(out, NULL, tokenizer);
        put_template(out, NULL, tokenizer);
        json_end(out);
        json_end(out);
        put_bpe(out, tokenizer);
    } else {
        put_template(out, "post_processor", tokenizer);
        (algorithm == &WORDPIECE ? put_wordpiece : put_unigram)(out, tokenizer);
    }
}

/* A family's class rebuilds the pipeline from tokenizer_config.json, and loses whatever has no key
 * there. Such a tokenizer is saved with the generic class instead. */
static bool fits_its_class(const Tokenizer *tokenizer) {
    const Vocabulary *ours = &tokenizer->vocabulary;
    const TokenizerOptions *options = &tokenizer->options;
    const SpaceRules *spaces = &tokenizer->unigram.spaces;
    Vocabulary usual;
    if (!tokenizer_family_template(tokenizer, &usual) ||
        !special_runs_equal(ours->before, usual.before) ||
        !special_runs_equal(ours->between, usual.between) ||
        !special_runs_equal(ours->after, usual.after) ||
        tokenizer->template_second_type != usual.second_type)
        return false;
    if (tokenizer->family == &DEBERTA_TOKENIZER)
        return ours->unknown == tokenizer->roles[ROLE_UNK];
    if (spaces->keep || spaces->prefix_only_first || tokenizer->bpe.nfc)
        return false;
    if (tokenizer->family->algorithm == &WORDPIECE)
        return options->clean && options->clean_up_pieces &&
               ours->unknown == tokenizer->roles[ROLE_UNK] &&
               tokenizer->wordpiece.max_word == WORDPIECE_MAX_WORD &&
               strcmp(tokenizer->wordpiece.prefix, WORDPIECE_PREFIX) == 0;
    if (tokenizer->family == &T5_TOKENIZER)
        return options->prefix_space && ours->unknown == T5_UNKNOWN;
    if (tokenizer->family == &CAMEMBERT_TOKENIZER)
        return ours->unknown == tokenizer->roles[ROLE_UNK];
    return tokenizer->family != &XLMR_TOKENIZER || ours->unknown == XLMR_UNKNOWN;
}

static const char *class_name(const Tokenizer *tokenizer) {
    if (!fits_its_class(tokenizer))
        return "PreTrainedTokenizerFast";
    bool distilbert = tokenizer->is_distilbert && tokenizer->family == &BERT_TOKENIZER;
    return distilbert ? "DistilBertTokenizer" : tokenizer->family->class_name;
}

/* How many sentinels T5's class should make special. mT5's are ordinary pieces, and do not count.
 */
static int32_t extra_ids(const Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    Slice first = pieces_text(&tokenizer->pieces, vocabulary->first_sentinel);
    return slice_starts_with(first, SLICE(WORD_MARK)) ? 0 : vocabulary->sentinels;
}

/* ByT5's class decodes a special token as text unless a list names it. */
static void put_byte_sentinels(JsonWriter *out, const Tokenizer *tokenizer) {
    json_put_int(out, "extra_ids", 0); /* they are among the added tokens */
    if (json_get(tokenizer->config, "additional_special_tokens") ||
        json_get(tokenizer->config, "extra_special_tokens"))
        return;
    json_begin_array(out, "additional_special_tokens");
    for (int32_t id = tokenizer->own_pieces; id < tokenizer->vocabulary.size; id++)
        if (tokenizer_is_special(tokenizer, id))
            put_piece(out, NULL, tokenizer, id);
    json_end(out);
}

static void put_options(JsonWriter *out, const Tokenizer *tokenizer) {
    const TokenizerFamily *family = tokenizer->family;
    const TokenizerOptions *options = &tokenizer->options;
    if (family->algorithm == &WORDPIECE) {
        json_put_bool(out, "do_lower_case", options->lowercase);
        json_put_bool(out, "strip_accents", options->strip_accents);
        json_put_bool(out, "tokenize_chinese_chars", options->space_chinese);
    } else if (family == &T5_TOKENIZER) {
        json_put_int(out, "extra_ids", extra_ids(tokenizer));
    } else if (family == &DEBERTA_TOKENIZER) {
        json_put_bool(out, "do_lower_case", tokenizer->unigram.steps.lowercase);
        json_put_bool(out, "add_prefix_space", !tokenizer->unigram.spaces.prefix_only_first);
    } else if (family == &BYT5_TOKENIZER) {
        put_byte_sentinels(out, tokenizer);
    } else {
        json_put_bool(out, "add_prefix_space", options->prefix_space);
    }
    if (family == &ROBERTA_TOKENIZER)
        json_put_bool(out, "trim_offsets", options->trim_offsets);
    json_put_bool(out, "split_special_tokens", options->split_special);
    json_put_bool(out, "clean_up_tokenization_spaces", options->clean_up_text);
}

/* Writes what the source's class or tokenizer.json implied, and the saved class would not. */
static void put_input_settings(JsonWriter *out, const Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (vocabulary->truncates_left && !json_get(tokenizer->config, "truncation_side"))
        json_put_string(out, "truncation_side", "left");
    if (vocabulary->pads_left && !json_get(tokenizer->config, "padding_side"))
        json_put_string(out, "padding_side", "left");
    bool implied =
        fits_its_class(tokenizer) && tokenizer->gives_token_types != tokenizer->is_distilbert;
    if (implied || tokenizer->template_second_type == 0 ||
        json_get(tokenizer->config, "model_input_names"))
        return;
    json_begin_array(out, "model_input_names");
    json_put_string(out, NULL, "input_ids");
    if (tokenizer->gives_token_types)
        json_put_string(out, NULL, "token_type_ids");
    json_put_string(out, NULL, "attention_mask");
    json_end(out);
}

/* The source's other settings, such as model_max_length, are copied as they are. */
static bool is_carried(const char *key) {
    static const char *const OURS[] = {
        "tokenizer_class",
        "do_lower_case",
        "strip_accents",
        "tokenize_chinese_chars",
        "extra_ids",
        "add_prefix_space",
        "trim_offsets",
        "split_special_tokens",
        "clean_up_tokenization_spaces",
        "added_tokens_decoder",
    };
    for (int i = 0; i < COUNT_OF(OURS); i++)
        if (strcmp(key, OURS[i]) == 0)
            return false;
    for (TokenRole role = 0; role < ROLES; role++)
        if (strcmp(key, ROLE_KEYS[role]) == 0)
            return false;
    return true;
}

static void put_config(JsonWriter *out, const Tokenizer *tokenizer) {
    json_put_string(out, "tokenizer_class", class_name(tokenizer));
    put_options(out, tokenizer);
    put_input_settings(out, tokenizer);
    for (TokenRole role = 0; role < ROLES; role++)
        if (tokenizer->roles[role] >= 0 || tokenizer->family->roles[role])
            put_piece(out, ROLE_KEYS[role], tokenizer, tokenizer->roles[role]);
    for (size_t i = 0; tokenizer->config && i < tokenizer->config->length; i++) {
        const Json *value = &tokenizer->config->items[i];
        if (is_carried(value->key))
            json_put_value(out, value->key, value);
    }
    json_begin_object(out, "added_tokens_decoder");
    put_added(out, tokenizer, true);
    json_end(out);
}

typedef void PutFn(JsonWriter *out, const Tokenizer *tokenizer);

/* The file that the tokenizer came from is left as it is. */
static bool write_file(const Tokenizer *tokenizer, const char *folder, const char *name, int indent,
                       PutFn *put, Error *error) {
    char *path = xformat("%s/%s", folder, name), *real_path = realpath(path, NULL);
    bool ok = real_path && tokenizer->real_path && strcmp(real_path, tokenizer->real_path) == 0;
    Draft draft;
    if (!ok && draft_open(&draft, path, error)) {
        JsonWriter out = {.stream = draft.stream, .indent = indent};
        json_begin_object(&out, NULL);
        put(&out, tokenizer);
        json_end(&out);
        ok = draft_commit(&draft, error);
    }
    free(real_path);
    free(path);
    return ok;
}

bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error) {
    return folder_create(folder, error) &&
           (tokenizer->family == &BYT5_TOKENIZER ||
            write_file(tokenizer, folder, "tokenizer.json", 0, put_tokenizer, error)) &&
           write_file(tokenizer, folder, "tokenizer_config.json", 2, put_config, error);
}
