/* The parts of encoding and decoding that all algorithms share. */
#include <string.h>

#include "data/tokenizers/internal.h"

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer) {
    return &tokenizer->vocabulary;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->vocabulary.size && tokenizer->kinds[id] == PIECE_SPECIAL;
}

/* Encodes a part of the source that holds no added token as it was written. */
static void encode_part(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin,
                        size_t end) {
    const TokenizerAlgorithm *algorithm = tokenizer->family->algorithm;
    encoder_clear(encoder);
    algorithm->normalize(tokenizer, encoder, begin, end);
    for (size_t at = ENCODER_MARGIN; at < encoder->length;) {
        Slice text = encoder_slice(encoder, 0, encoder->length);
        AddedMatch match = added_next(tokenizer, &tokenizer->as_normalized, text, at);
        if (at < match.begin)
            algorithm->split(tokenizer, encoder, at, match.begin);
        if (match.id >= 0)
            encoder_emit(encoder, match.id, match.begin, match.end);
        at = match.end;
    }
}

/* Moves the offsets of tokens off the spaces at their edges. */
static void trim_offsets(const Tokenizer *tokenizer, const char *text, Token *tokens,
                         size_t count) {
    const int32_t space =
        tokenizer->family->algorithm == &BYTE_BPE ? tokenizer->bpe.byte_ids[' '] : -1;
    for (Token *token = tokens; token < tokens + count; token++) {
        bool added = tokenizer->kinds[token->id] != PIECE_PLAIN;
        size_t begin = token->begin, end = token->end;
        for (size_t at = begin; begin < end; begin = at) {
            int32_t code = utf8_next(text, &at);
            if (added ? !unicode_is_space(code) : code != ' ')
                break;
        }
        /* One space at the very start counts as the prefix space, which is not trimmed. */
        if (tokenizer->options.prefix_space && token->begin == 0 && begin == 1)
            begin = 0;
        for (size_t at = end; begin < end; end = at) {
            int32_t code = utf8_previous(text, &at);
            if (added ? !unicode_is_space(code) : code != ' ')
                break;
        }
        token->begin = (uint32_t)begin;
        token->end = (uint32_t)(token->id == space ? begin : end);
    }
}

int64_t tokenizer_encode_truncated(const Tokenizer *tokenizer, const char *text, size_t length,
                                   int64_t limit, Token **tokens) {
    ASSERT(length <= UINT32_MAX && limit >= 0);
    size_t first = arrlenu(*tokens);
    TextEncoder encoder = {.source = text,
                           .tokens = tokens,
                           .first = first,
                           .limit = (size_t)limit,
                           .keeps_last = tokenizer->vocabulary.truncates_left};
    for (size_t at = 0; at < length;) {
        AddedMatch match = added_next(tokenizer, &tokenizer->as_written, (Slice){text, length}, at);
        if (at < match.begin)
            encode_part(tokenizer, &encoder, at, match.begin);
        if (match.id >= 0)
            encoder_add_token(&encoder,
                              (Token){match.id, (uint32_t)match.begin, (uint32_t)match.end});
        at = match.end;
    }
    encoder_truncate(&encoder);
    encoder_free(&encoder);
    if (tokenizer->options.trim_offsets && arrlenu(*tokens) > first)
        trim_offsets(tokenizer, text, *tokens + first, arrlenu(*tokens) - first);
    return (int64_t)encoder.count;
}

void tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length, Token **tokens) {
    tokenizer_encode_truncated(tokenizer, text, length, INT64_MAX, tokens);
}

void clean_up_spaces(char **text, size_t start) {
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
    if (tokenizer->options.clean_up_text)
        clean_up_spaces(&text, 0);

    char *result = NEW(char, arrlenu(text) + 1);
    for (size_t at = 0, kept = 0; at < arrlenu(text); at++)
        if (text[at]) /* a null character would cut the C string short */
            result[kept++] = text[at];
    arrfree(text);
    arrfree(pieces);
    return result;
}

char *tokenizer_decode_token(const Tokenizer *tokenizer, int32_t id) {
    const Slice piece = pieces_text(&tokenizer->pieces, id);
    return piece.length && tokenizer_is_special(tokenizer, id)
               ? xstrndup(piece.bytes, piece.length)
               : tokenizer_decode(tokenizer, &id, 1);
}
