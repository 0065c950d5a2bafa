/* Finds a tokenizer's files, has them read, and checks that the parts fit together. */
#include "data/tokenizers/files/load.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"

typedef struct {
    const char *name;    /* in a model folder */
    const char *pattern; /* for a file that is given by its own path */
    bool (*read)(TokenizerLoader *loader);
} FormatReader;

static const FormatReader FORMATS[] = {
    [FORMAT_CLASS_ALONE] = {.read = tokenizer_read_class_alone},
    [FORMAT_TOKENIZER_JSON] = {"tokenizer.json", "!(*vocab|*config).json?(.gz)",
                               tokenizer_read_json},
    [FORMAT_VOCAB_TXT] = {"vocab.txt", "*.txt?(.gz)", tokenizer_read_vocab_txt},
    [FORMAT_T5_SENTENCEPIECE] = {"spiece.model", "!(sentencepiece.bpe).model",
                                 tokenizer_read_sentencepiece},
    [FORMAT_XLMR_SENTENCEPIECE] = {"sentencepiece.bpe.model", "*.model",
                                   tokenizer_read_sentencepiece},
    [FORMAT_VOCAB_JSON] = {"vocab.json", "*vocab.json?(.gz)", tokenizer_read_vocab_json},
    [FORMAT_DEBERTA_SENTENCEPIECE] = {"spm.model", "spm.model", tokenizer_read_sentencepiece},
};

static bool matches(const char *pattern, const char *text) {
    return fnmatch(pattern, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* The file to read, which the caller frees, or NULL. */
static char *find_file(const char *path, const FormatReader **format) {
    bool in_folder = folder_exists(path);
    const char *slash = *basename(path) ? "/" : "";
    char *settings = in_folder ? tokenizer_find_class_alone(path) : NULL;
    *format = &FORMATS[FORMAT_CLASS_ALONE];
    if (settings)
        return settings;
    while (++*format < FORMATS + COUNT_OF(FORMATS)) {
        char *file = in_folder ? xformat("%s%s%s", path, slash, (*format)->name) : xstrdup(path);
        if (file_exists(file) && (in_folder || matches((*format)->pattern, basename(path))))
            return file;
        free(file);
    }
    return NULL;
}

bool tokenizer_exists(const char *path) {
    const FormatReader *format;
    char *file = find_file(path, &format);
    bool found = file;
    free(file);
    if (found && format->read == tokenizer_read_json && !folder_exists(path)) {
        /* A model's config may have any name too. A broken file is left for loading to report. */
        Json *root = json_load(path, JSON_STRICT, &(Error){0});
        found = !root || json_get(root, "model");
        json_free(root);
    }
    return found;
}

static bool choose_unknown_token(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    const TokenizerAlgorithm *algorithm = tokenizer->family->algorithm;
    int32_t *unknown = &tokenizer->vocabulary.unknown, named = tokenizer->roles[ROLE_UNK];
    if (*unknown < 0 || (algorithm == &WORDPIECE && named >= 0))
        *unknown = named;
    if (algorithm == &BYTE_BPE || (*unknown >= 0 && *unknown < tokenizer->own_pieces))
        return true;
    return input_error(loader->error,
                       "%s: the vocabulary lacks the token for unknown text, %s; name another as "
                       "unk_token in tokenizer_config.json",
                       loader->path,
                       named >= 0 ? loader->roles[ROLE_UNK] : tokenizer->family->roles[ROLE_UNK]);
}

static bool run_is_known(const Tokenizer *tokenizer, SpecialRun run) {
    for (int32_t i = 0; i < run.count; i++)
        if (pieces_text(&tokenizer->pieces, run.ids[i]).length == 0)
            return false;
    return true;
}

static bool choose_template(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const TokenizerFamily *family = tokenizer->family;
    if (!loader->has_template && !tokenizer_family_template(tokenizer, vocabulary)) {
        TokenRole role = tokenizer->roles[family->closer] < 0 ? family->closer : family->opener;
        return input_error(
            loader->error,
            "%s: the vocabulary lacks %s; name another as %s in tokenizer_config.json",
            loader->path, family->roles[role], ROLE_KEYS[role]);
    }
    return (run_is_known(tokenizer, vocabulary->before) &&
            run_is_known(tokenizer, vocabulary->between) &&
            run_is_known(tokenizer, vocabulary->after)) ||
           input_error(loader->error, "%s: the post_processor uses an id that the vocabulary lacks",
                       loader->path);
}

Phrase sentinel_name(const char *prefix, int number) {
    Phrase name;
    (void)snprintf(name.text, sizeof name.text, "%s<extra_id_%d>", prefix, number);
    return name;
}

static int32_t sentinel_id(Tokenizer *tokenizer, const char *prefix, int number) {
    Phrase name = sentinel_name(prefix, number);
    const AddedToken *added = added_find(tokenizer, name.text);
    return added ? added->id : pieces_find(&tokenizer->pieces, name.text);
}

static void find_sentinels(Tokenizer *tokenizer) {
    /* ByT5 was pretrained with its last bytes as sentinels, and never saw <extra_id_0>. */
    if (tokenizer->family == &BYT5_TOKENIZER) {
        tokenizer->vocabulary.first_sentinel = tokenizer->own_pieces - 1;
        tokenizer->vocabulary.sentinels = T5_SENTINELS;
        return;
    }
    /* mT5's sentinels are ordinary pieces, which start with the word mark. */
    const char *prefix = sentinel_id(tokenizer, WORD_MARK, 0) >= 0 ? WORD_MARK : "";
    int32_t first = sentinel_id(tokenizer, prefix, 0), count = 0;
    while (count <= first && sentinel_id(tokenizer, prefix, count) == first - count)
        count++;
    tokenizer->vocabulary.first_sentinel = first;
    tokenizer->vocabulary.sentinels = count;
}

static void prepare_algorithm(const TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    const char *prefix = tokenizer->wordpiece.prefix;
    if (prefix)
        tokenizer->wordpiece.continuation =
            trie_walk(&tokenizer->pieces.trie, (Slice){prefix, strlen(prefix)});
    int missing = tokenizer->family->algorithm == &BYTE_BPE ? bpe_find_bytes(tokenizer) : 0;
    if (missing)
        log_warning("%s has no token for %d of the bytes; they will be left out of any text",
                    loader->path, missing);
}

static bool finish_loading(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!added_tokens_finish(loader))
        return false;
    for (TokenRole role = 0; role < ROLES; role++) {
        const AddedToken *added =
            loader->roles[role] ? added_find(tokenizer, loader->roles[role]) : NULL;
        tokenizer->roles[role] = added ? added->id : -1;
    }
    if (!choose_unknown_token(loader) || !choose_template(loader))
        return false;
    prepare_algorithm(loader);
    find_sentinels(tokenizer);
    vocabulary->size = pieces_count(&tokenizer->pieces);
    vocabulary->padding = tokenizer->roles[ROLE_PAD];
    vocabulary->mask = tokenizer->roles[ROLE_MASK];
    vocabulary->end = tokenizer->roles[ROLE_EOS];
    vocabulary->base_size = tokenizer->own_pieces;
    while (vocabulary->base_size > 0 && tokenizer->kinds[vocabulary->base_size - 1] != PIECE_PLAIN)
        vocabulary->base_size--; /* T5's sentinels are added tokens that its vocabulary lists too */
    tokenizer->template_second_type = vocabulary->second_type;
    if (!tokenizer->gives_token_types)
        vocabulary->second_type = 0;
    tokenizer_set_fingerprints(tokenizer);
    if (loader->format != FORMAT_CLASS_ALONE)
        tokenizer->real_path = realpath(loader->path, NULL);
    return true;
}

Tokenizer *tokenizer_load(const char *path, Error *error) {
    const FormatReader *format;
    char *file = find_file(path, &format);
    if (!file) {
        input_error(
            error,
            "%s: %s; give a tokenizer.json, vocab.txt, spiece.model, sentencepiece.bpe.model, "
            "spm.model or vocab.json, or a folder that holds one",
            path, folder_exists(path) || file_exists(path) ? "no tokenizer" : "not found");
        return NULL;
    }
    const char *slash = strrchr(file, '/');
    Tokenizer *tokenizer = NEW(Tokenizer, 1);
    tokenizer->vocabulary.unknown = -1;
    TokenizerLoader loader = {.tokenizer = tokenizer,
                              .error = error,
                              .path = file,
                              .format = (TokenizerFormat)(format - FORMATS)};
    loader.folder = slash ? xstrndup(file, (size_t)(slash - file)) : xstrdup(".");

    bool ok =
        json_file_open_optional(&loader.config, loader.folder, "tokenizer_config.json", error) &&
        tokenizer_read_class(&loader) && format->read(&loader) &&
        tokenizer_read_settings(&loader) && finish_loading(&loader);
    tokenizer->config = loader.config.root;
    loader.config.root = NULL;
    json_file_close(&loader.config);
    free(loader.folder);
    free(file);
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    pieces_free(&tokenizer->pieces);
    free(tokenizer->kinds);
    for (ptrdiff_t i = 0; i < shlen(tokenizer->added); i++)
        free(tokenizer->added[i].key);
    shfree(tokenizer->added);
    trie_free(&tokenizer->as_written.trie);
    trie_free(&tokenizer->as_normalized.trie);
    free(tokenizer->wordpiece.prefix);
    arrfree(tokenizer->unigram.scores);
    charmap_free(&tokenizer->unigram.charmap);
    hmfree(tokenizer->bpe.merges);
    arrfree(tokenizer->bpe.by_rank);
    json_free(tokenizer->config);
    free(tokenizer->real_path);
    free(tokenizer);
}
