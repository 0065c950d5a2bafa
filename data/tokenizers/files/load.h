/* The steps of loading a tokenizer. One reader fills in the pieces and whatever else its format
 * holds, the settings files may then override that, and load.c derives the rest. */
#pragma once

#include "base/log.h"
#include "data/tokenizers/files/json_file.h"
#include "data/tokenizers/internal.h"

/* In order of preference, for a folder that holds several. */
typedef enum {
    FORMAT_CLASS_ALONE, /* ByT5 has no vocabulary, and a settings file names its class */
    FORMAT_TOKENIZER_JSON,
    FORMAT_VOCAB_TXT,
    FORMAT_T5_SENTENCEPIECE,
    FORMAT_XLMR_SENTENCEPIECE,
    FORMAT_VOCAB_JSON,
    FORMAT_DEBERTA_SENTENCEPIECE, /* a file that is given by its own path passes for T5's */
} TokenizerFormat;

/* tokenizer_load owns all of it. */
typedef struct {
    Tokenizer *tokenizer;
    Error *error;
    const char *path; /* of the file with the pieces */
    char *folder;
    TokenizerFormat format;
    JsonFile config; /* tokenizer_config.json; its root is NULL if there is none */
    bool is_generic; /* the class runs tokenizer.json as it is, with no defaults */
    /* The family that the class or the model's type names, where the file with the pieces would
     * pass for another's; else NULL. */
    const TokenizerFamily *named_family;
    const char *roles[ROLES]; /* keys of `added`, or NULL */
    bool has_template;        /* the reader has set the special tokens that go round a text */
} TokenizerLoader;

/* The file that names ByT5's class for this folder, which the caller frees; or NULL. */
char *tokenizer_find_class_alone(const char *folder);

/* The named family if it has the algorithm of `usual`, and else `usual`. */
const TokenizerFamily *tokenizer_choose_family(const TokenizerLoader *loader,
                                               const TokenizerFamily *usual);

MUST_CHECK bool tokenizer_read_class(TokenizerLoader *loader);
MUST_CHECK bool tokenizer_read_json(TokenizerLoader *loader);
MUST_CHECK bool tokenizer_read_sentencepiece(TokenizerLoader *loader);
MUST_CHECK bool tokenizer_read_vocab_txt(TokenizerLoader *loader);
MUST_CHECK bool tokenizer_read_vocab_json(TokenizerLoader *loader); /* and merges.txt */
MUST_CHECK bool tokenizer_read_class_alone(TokenizerLoader *loader);
MUST_CHECK bool tokenizer_read_settings(TokenizerLoader *loader);

/* Sets and indexes the pieces, from an object that maps texts to ids. */
MUST_CHECK bool tokenizer_read_piece_ids(Tokenizer *tokenizer, const JsonFile *file,
                                         const Json *object);

/* The first gives the added token with this text, or NULL. The second makes one, or resets it.
 * Both results are valid until the next added_declare. */
AddedToken *added_find(Tokenizer *tokenizer, const char *text);
AddedToken *added_declare(Tokenizer *tokenizer, const char *text, bool special);

/* Declares the token that a string, or an object with "content", describes. NULL on error. */
AddedToken *added_read(Tokenizer *tokenizer, const JsonFile *file, const Json *value, bool special);
MUST_CHECK bool added_read_id(AddedToken *added, const JsonFile *file, const Json *value);

/* Gives the added tokens their ids and makes them ready to be matched. */
MUST_CHECK bool added_tokens_finish(TokenizerLoader *loader);

enum { T5_SENTINELS = 100, MAX_SENTINELS = 1 << 16 };

/* "<extra_id_NUMBER>", after a prefix. */
Phrase sentinel_name(const char *prefix, int number);
