/* ByT5's tokenizer: each byte of a text is a token. As in Hugging Face, the piece of a byte is the
 * character with its number. A piece cannot be the null character, so that of 0 is U+0100. */
#include <string.h>
#include <utf8proc.h>

#include "data/tokenizers/internal.h"

enum { BYTE_VALUES = 256 };

/* The special tokens that come before the bytes. */
static const TokenRole LEADING[] = {ROLE_PAD, ROLE_EOS, ROLE_UNK};

bool bytes_add_pieces(Tokenizer *tokenizer, Error *error) {
    Pieces *pieces = &tokenizer->pieces;
    bool ok = true;
    for (int id = 0; ok && id < COUNT_OF(LEADING); id++) {
        const char *name = tokenizer->family->roles[LEADING[id]];
        ok = pieces_set(pieces, id, (Slice){name, strlen(name)}, error);
    }
    for (int byte = 0; ok && byte < BYTE_VALUES; byte++) {
        char letter[4];
        const size_t width =
            (size_t)utf8proc_encode_char(byte ? byte : BYTE_VALUES, (uint8_t *)letter);
        ok = pieces_set(pieces, COUNT_OF(LEADING) + byte, (Slice){letter, width}, error);
    }
    if (ok)
        pieces_index(pieces);
    return ok;
}

static void normalize(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    encoder_copy(encoder, begin, end);
}

static void split(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    for (size_t at = begin; at < end; at++)
        encoder_emit(encoder, COUNT_OF(LEADING) + (uint8_t)encoder->text[at], at, at + 1);
}

/* Bytes that are not UTF-8 are left out. */
static void join(const Tokenizer *tokenizer, const Slice *pieces, size_t count, char **text) {
    char *bytes = NULL;
    for (size_t i = 0; i < count; i++) {
        size_t width = 0;
        const int32_t code = utf8_next(pieces[i].bytes, &width);
        if (width == pieces[i].length && code <= BYTE_VALUES)
            arrput(bytes, (char)(code % BYTE_VALUES));
        else
            buffer_append(&bytes, pieces[i]); /* an added token */
    }
    utf8_append_repaired(text, (Slice){bytes, arrlenu(bytes)}, SLICE(""));
    arrfree(bytes);
}

const TokenizerAlgorithm PLAIN_BYTES = {"Bytes", normalize, split, join};
