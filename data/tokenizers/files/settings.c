/* Reads the settings files that lie beside a vocabulary. tokenizer_config.json overrides what the
 * vocabulary's own file says. special_tokens_map.json and added_tokens.json are older, and count
 * only if the config has no added_tokens_decoder. */
#include <string.h>

#include "data/tokenizers/files/load.h"

static bool read_casing(TokenizerOptions *options, const JsonFile *config) {
    if (json_setting(config->root, "do_lower_case")) {
        if (!json_file_bool(config, config->root, "do_lower_case", &options->lowercase))
            return false;
        options->strip_accents = options->lowercase;
    }
    return json_file_bool(config, config->root, "strip_accents", &options->strip_accents) &&
           json_file_bool(config, config->root, "tokenize_chinese_chars", &options->space_chinese);
}

static bool read_side(const JsonFile *config, const char *key, bool *is_left) {
    const Json *value = json_setting(config->root, key);
    const char *side = json_text(value) ? value->text : "";
    if (!value)
        return true;
    *is_left = strcmp(side, "left") == 0;
    return *is_left || strcmp(side, "right") == 0 ||
           json_file_reject(config, value, "%s must be \"left\" or \"right\"", key);
}

static bool read_input_names(Tokenizer *tokenizer, const JsonFile *config) {
    const Json *names = json_setting(config->root, "model_input_names");
    if (!names)
        return true;
    if (!json_file_expect(config, names, JSON_ARRAY, "model_input_names"))
        return false;
    tokenizer->gives_token_types = false;
    JSON_EACH(name, names) {
        if (json_text(name) && strcmp(name->text, "token_type_ids") == 0)
            tokenizer->gives_token_types = true;
    }
    return true;
}

/* The settings that decide how tokens become a model's input. */
static bool read_input_settings(Tokenizer *tokenizer, const JsonFile *config) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Json *limit = json_setting(config->root, "model_max_length");
    double length; /* Hugging Face writes 1e30 for no limit */
    if (json_to_double(limit ? limit : json_get(config->root, "max_len"), &length) && length >= 1 &&
        length <= INT32_MAX)
        vocabulary->model_max_length = (int64_t)length;
    return read_side(config, "truncation_side", &vocabulary->truncates_left) &&
           read_side(config, "padding_side", &vocabulary->pads_left) &&
           read_input_names(tokenizer, config);
}

/* DeBERTa's class takes only the pieces from its files, and builds all the rest from settings. So
 * since Transformers 5 it leaves out SentencePiece's character map. */
static bool read_deberta_options(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    const JsonFile *config = &loader->config;
    UnigramSteps *steps = &tokenizer->unigram.steps;
    bool always_prefix = true;
    charmap_free(&tokenizer->unigram.charmap);
    tokenizer->unigram.charmap = (Charmap){0};
    loader->has_template = false;
    *steps = (UnigramSteps){.squeeze = true, .nfc = true};
    const bool ok =
        json_file_bool(config, config->root, "do_lower_case", &steps->lowercase) &&
        json_file_bool(config, config->root, "split_by_punct", &steps->isolate_punctuation) &&
        json_file_bool(config, config->root, "add_prefix_space", &always_prefix);
    tokenizer->options.prefix_space = true;
    tokenizer->unigram.spaces =
        (SpaceRules){.keep = true, .strip_right = true, .prefix_only_first = !always_prefix};
    return ok;
}

static bool read_options(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    const JsonFile *config = &loader->config;
    const TokenizerFamily *family = tokenizer->family;
    const Json *root = config->root;
    TokenizerOptions *options = &tokenizer->options;
    if (!json_file_bool(config, root, "split_special_tokens", &options->split_special))
        return false;
    if (loader->is_generic) /* such a class passes no setting on to tokenizer.json's pipeline */
        return family == &ROBERTA_TOKENIZER ||
               json_file_bool(config, root, "clean_up_tokenization_spaces",
                              &options->clean_up_text);
    if (family == &ROBERTA_TOKENIZER)
        return json_file_bool(config, root, "add_prefix_space", &options->prefix_space) &&
               json_file_bool(config, root, "trim_offsets", &options->trim_offsets);
    if (family == &DEBERTA_TOKENIZER && !read_deberta_options(loader))
        return false;
    if (family->algorithm == &WORDPIECE && !read_casing(options, config))
        return false;
    if ((family == &XLMR_TOKENIZER || family == &CAMEMBERT_TOKENIZER) &&
        !json_file_bool(config, root, "add_prefix_space", &options->prefix_space))
        return false;
    return json_file_bool(config, root, "clean_up_tokenization_spaces", &options->clean_up_text);
}

static bool read_decoder(Tokenizer *tokenizer, const JsonFile *config, const Json *decoder) {
    if (!json_file_expect(config, decoder, JSON_OBJECT, "added_tokens_decoder"))
        return false;
    JSON_EACH(token, decoder) {
        char *end;
        long id = strtol(token->key, &end, 10);
        if (end == token->key || *end || id < 0 || id >= MAX_PIECES)
            return json_file_reject(config, token, "\"%s\" is not a token's id", token->key);
        AddedToken *added = added_read(tokenizer, config, token, false);
        if (!added)
            return false;
        added->id = (int32_t)id;
    }
    return true;
}

/* Declares a special token, unless a list of added tokens has already described it. */
static AddedToken *read_named(Tokenizer *tokenizer, const JsonFile *file, const Json *value) {
    const char *text = json_text(json_is(value, JSON_OBJECT) ? json_get(value, "content") : value);
    AddedToken *listed = text ? added_find(tokenizer, text) : NULL;
    return listed && listed->id >= 0 ? listed : added_read(tokenizer, file, value, true);
}

/* The family's default token for a role counts only if the vocabulary has it, or the model is known
 * to have a row for it. */
static AddedToken *default_for(TokenizerLoader *loader, TokenRole role) {
    Tokenizer *tokenizer = loader->tokenizer;
    const char *name = tokenizer->family->roles[role];
    AddedToken *listed = name ? added_find(tokenizer, name) : NULL;
    const bool has_row = role == ROLE_MASK && tokenizer->family->adds_mask;
    if (listed || !name || (!has_row && pieces_find(&tokenizer->pieces, name) < 0))
        return listed;
    return added_declare(tokenizer, name, true);
}

static bool read_roles(TokenizerLoader *loader, const JsonFile *map) {
    for (TokenRole role = 0; role < ROLES; role++) {
        const JsonFile *file = json_get(map->root, ROLE_KEYS[role]) ? map : &loader->config;
        const Json *value = json_get(file->root, ROLE_KEYS[role]);
        if (json_is(value, JSON_NULL))
            continue;
        AddedToken *added =
            value ? read_named(loader->tokenizer, file, value) : default_for(loader, role);
        if (value && !added)
            return false;
        if (!added)
            continue;
        added->special = true;
        loader->roles[role] = added->key;
        if (added->id < 0 && !json_is(value, JSON_OBJECT)) {
            added->lstrip = loader->tokenizer->family->lstrips[role];
            added->rstrip = loader->tokenizer->family->rstrips[role];
        }
    }
    return true;
}

static const char *const EXTRA_KEYS[] = {"additional_special_tokens", "extra_special_tokens"};

/* The family's own count only if the vocabulary has them, and neither file has a list. */
static void declare_default_extras(TokenizerLoader *loader, const JsonFile *map) {
    Tokenizer *tokenizer = loader->tokenizer;
    for (int i = 0; i < COUNT_OF(EXTRA_KEYS); i++)
        if (json_is(json_get(loader->config.root, EXTRA_KEYS[i]), JSON_ARRAY) ||
            json_is(json_get(map->root, EXTRA_KEYS[i]), JSON_ARRAY))
            return;
    for (int i = 0; i < MOST_EXTRAS; i++) {
        const char *name = tokenizer->family->extras[i];
        if (name && !added_find(tokenizer, name) && pieces_find(&tokenizer->pieces, name) >= 0)
            added_declare(tokenizer, name, true);
    }
}

static bool read_extras(Tokenizer *tokenizer, const JsonFile *file) {
    for (int i = 0; i < COUNT_OF(EXTRA_KEYS); i++) {
        const Json *list = json_setting(file->root, EXTRA_KEYS[i]);
        if (!list)
            continue;
        if (list->type != JSON_OBJECT && !json_file_expect(file, list, JSON_ARRAY, EXTRA_KEYS[i]))
            return false;
        JSON_EACH(token, list) {
            if (!read_named(tokenizer, file, token))
                return false;
        }
    }
    return true;
}

/* Any other key that ends in "_token", such as "entity_token", names a special token too. */
static bool read_other_roles(Tokenizer *tokenizer, const JsonFile *config) {
    for (size_t i = 0; config->root && i < config->root->length; i++) {
        const Json *value = &config->root->items[i];
        const char *suffix = strrchr(value->key, '_');
        bool is_other = suffix && strcmp(suffix, "_token") == 0;
        for (TokenRole role = 0; role < ROLES; role++)
            is_other &= strcmp(value->key, ROLE_KEYS[role]) != 0;
        if (is_other && (json_text(value) || json_get(value, "content")) &&
            !read_named(tokenizer, config, value))
            return false;
    }
    return true;
}

static void declare_sentinels(Tokenizer *tokenizer) {
    for (int i = 0; tokenizer->family == &T5_TOKENIZER; i++) {
        Phrase name = sentinel_name("", i);
        if (pieces_find(&tokenizer->pieces, name.text) < 0)
            break;
        if (!added_find(tokenizer, name.text))
            added_declare(tokenizer, name.text, true);
    }
}

static bool read_added_ids(Tokenizer *tokenizer, const JsonFile *file) {
    JSON_EACH(entry, file->root) {
        if (entry->key_length == 0 || strlen(entry->key) != entry->key_length)
            return json_file_reject(file, entry, "a token must be some text");
        AddedToken *added = added_find(tokenizer, entry->key);
        if (!added)
            added = added_declare(tokenizer, entry->key, false);
        if (added->id < 0 && !added_read_id(added, file, entry))
            return false;
    }
    return true;
}

bool tokenizer_read_settings(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    const JsonFile *config = &loader->config;
    const Json *decoder = json_setting(config->root, "added_tokens_decoder");
    JsonFile map = {0}, ids = {0};
    bool ok = read_options(loader) && read_input_settings(tokenizer, config);
    if (decoder)
        ok = ok && read_decoder(tokenizer, config, decoder);
    else
        ok = ok &&
             json_file_open_optional(&map, loader->folder, "special_tokens_map.json",
                                     loader->error) &&
             json_file_open_optional(&ids, loader->folder, "added_tokens.json", loader->error);
    declare_sentinels(tokenizer);
    if (ok)
        declare_default_extras(loader, &map);
    ok = ok && read_roles(loader, &map) && read_other_roles(tokenizer, config) &&
         read_extras(tokenizer, config) && read_extras(tokenizer, &map) &&
         (!ids.root || read_added_ids(tokenizer, &ids));
    json_file_close(&map);
    json_file_close(&ids);
    return ok;
}
