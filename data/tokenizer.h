/* Text to token ids, as Hugging Face's `tokenizers` does it: WordPiece, Unigram, byte-level BPE
 * and plain bytes.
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

/* Up to two special tokens in a row. */
typedef struct {
    int32_t ids[2];
    int32_t count;
} SpecialRun;

/* What the rest of the program needs to know about a tokenizer. */
typedef struct {
    int32_t size;      /* the highest id, added tokens included, plus 1 */
    int32_t base_size; /* the same without the tokens that were added after the vocabulary */
    /* One text A becomes `before` A `after`. A pair becomes `before` A `between` B `after`. */
    SpecialRun before, between, after;
    uint8_t second_type;                 /* the token type of B and `after`; the rest has type 0 */
    int32_t unknown, padding, mask, end; /* -1 for a token that the tokenizer lacks */
    int32_t first_sentinel, sentinels;   /* <extra_id_N> has the id first_sentinel - N */
    int64_t model_max_length;            /* 0 if the files set no limit */
    bool truncates_left, pads_left;      /* truncation_side and padding_side */
    /* Differs whenever the ids of some text could. Token files store it, so a tokenizer must keep
     * its value from one release to the next. */
    uint64_t fingerprint;
    /* Also differs when the same ids would make another example, as with other token types. */
    uint64_t cache_key;
} Vocabulary;

/* Whether `path`, a model folder or one file, holds something that tokenizer_load would read. */
bool tokenizer_exists(const char *path);

/* Returns NULL on error. Free the result with tokenizer_free, which takes NULL. */
Tokenizer *tokenizer_load(const char *path, Error *error);
void tokenizer_free(Tokenizer *tokenizer);

/* Writes the files that make `folder` load as the same tokenizer, here and in Hugging Face. */
MUST_CHECK bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error);

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* Appends the tokens of a text to the caller's stb_ds array, with no special tokens round them.
 * The text must be valid UTF-8, and shorter than 4 GiB. */
void tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length, Token **tokens);

/* The same for a text that will be truncated. It appends only the `limit` tokens that truncation
 * would keep, and returns how many the whole text has. */
int64_t tokenizer_encode_truncated(const Tokenizer *tokenizer, const char *text, size_t length,
                                   int64_t limit, Token **tokens);

/* The text of `ids`, leaving out special tokens and unknown ids. The caller frees it. */
char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count);
/* The same for one token, which may be a special one. */
char *tokenizer_decode_token(const Tokenizer *tokenizer, int32_t id);
