/* Encoding and decoding, as far as all three algorithms share them. */
#include <string.h>

#include "data/tokenizers/internal.h"

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer) {
    return &tokenizer->vocabulary;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->vocabulary.size && tokenizer->kinds[id] == PIECE_SPECIAL;
}

static void encode_part(const Tokenizer *tokenizer, Encoder *encoder, size_t begin, size_t end) {
    const Algorithm *algorithm = tokenizer->family->algorithm;
    encoder->length = 0;
    algorithm->normalize(tokenizer, encoder, begin, end);
    for (size_t at = 0; at < encoder->length;) {
        Slice text = encoder_slice(encoder, 0, encoder->length);
        Match match = added_next(tokenizer, &tokenizer->as_normalized, text, at);
        if (at < match.begin)
            algorithm->split(tokenizer, encoder, at, match.begin);
        if (match.id >= 0)
            encoder_emit(encoder, match.id, match.begin, match.end);
        at = match.end;
    }
}

void tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length, Token **tokens) {
    ASSERT(length <= UINT32_MAX);
    Encoder encoder = {.source = text, .tokens = tokens};
    size_t first = arrlenu(*tokens);
    for (size_t at = 0; at < length;) {
        Match match = added_next(tokenizer, &tokenizer->as_written, (Slice){text, length}, at);
        if (at < match.begin)
            encode_part(tokenizer, &encoder, at, match.begin);
        if (match.id >= 0)
            arrput(*tokens, ((Token){match.id, (uint32_t)match.begin, (uint32_t)match.end}));
        at = match.end;
    }
    encoder_free(&encoder);
    if (tokenizer->options.trim_offsets && arrlenu(*tokens) > first)
        bpe_trim_offsets(tokenizer, text, *tokens + first, arrlenu(*tokens) - first);
}

void append_slice(char **text, Slice more) {
    if (more.length)
        memcpy(arraddnptr(*text, more.length), more.bytes, more.length);
}

void tidy_spaces(char **text, size_t start) {
    static const char *const LOOSE[] = {" .",   " ?",  " !",  " ,",   " ' ",
                                        " n't", " 'm", " 's", " 've", " 're"};
    char *bytes = *text;
    size_t end = arrlenu(bytes);
    for (int rule = 0; rule < COUNT_OF(LOOSE); rule++) {
        Slice loose = {LOOSE[rule], strlen(LOOSE[rule])};
        size_t kept = start;
        for (size_t at = start; at < end;) {
            bool found = slice_starts_with((Slice){bytes + at, end - at}, loose);
            for (size_t stop = at + (found ? loose.length : 1); at < stop; at++)
                if (!found || bytes[at] != ' ')
                    bytes[kept++] = bytes[at];
        }
        end = kept;
    }
    arrsetlen(*text, end);
}

char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count) {
    Slice *pieces = NULL;
    for (int64_t i = 0; i < count; i++) {
        Slice piece = pieces_text(&tokenizer->pieces, ids[i]);
        if (piece.length && !tokenizer_is_special(tokenizer, ids[i]))
            arrput(pieces, piece);
    }
    char *text = NULL;
    tokenizer->family->algorithm->join(tokenizer, pieces, arrlenu(pieces), &text);
    if (tokenizer->options.tidy_text)
        tidy_spaces(&text, 0);

    char *result = NEW(char, arrlenu(text) + 1);
    for (size_t at = 0, kept = 0; at < arrlenu(text); at++)
        if (text[at]) /* a '\0' would hide the rest */
            result[kept++] = text[at];
    arrfree(text);
    arrfree(pieces);
    return result;
}
