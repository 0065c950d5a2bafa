/* Text to token ids, as Hugging Face's `tokenizers` does it: WordPiece, Unigram and byte-level BPE.
 *
 *     Tokenizer *tokenizer = tokenizer_load("bert-base-uncased", error);
 *     Token *tokens = NULL;
 *     tokenizer_encode(tokenizer, text, length, &tokens);
 *     arrfree(tokens);
 *     tokenizer_free(tokenizer);
 *
 * A loaded tokenizer never changes, so threads may share it. */
#pragma once

#include "base/error.h"

typedef struct Tokenizer Tokenizer;

typedef struct {
    int32_t id;
    uint32_t begin, end; /* bytes of the original text */
} Token;

typedef struct {
    int32_t ids[2];
    int32_t count;
} SpecialRun;

typedef struct {
    int32_t size; /* the highest id, added tokens included, plus 1 */
    /* A text is framed as before A after, and a pair as before A between B after. */
    SpecialRun before, between, after;
    uint8_t second_type;                 /* of B and what follows it; the rest has type 0 */
    int32_t unknown, padding, mask, end; /* -1 for one that it lacks */
    int32_t first_sentinel, sentinels;   /* <extra_id_0> and how many there are; ids fall */
    uint64_t fingerprint;                /* differs whenever the tokens of some text could */
} Vocabulary;

/* Whether `path`, a model folder or one file, holds something that tokenizer_load would read. */
bool tokenizer_exists(const char *path);

/* NULL on error. Free the result with tokenizer_free, which takes NULL. */
Tokenizer *tokenizer_load(const char *path, Error *error);
void tokenizer_free(Tokenizer *tokenizer);

/* Writes the files that make `folder` load as the same tokenizer, here and in Hugging Face. */
MUST_CHECK bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error);

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* Appends the tokens of valid UTF-8 under 4 GiB, unframed, to the caller's stb_ds array. */
void tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length, Token **tokens);

/* The text of `ids` without special tokens and ids that it lacks. The caller frees it. */
char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count);
