/* BERT's tokenizer: words end at spaces and punctuation, and each is cut from the left into the
 * longest pieces that the vocabulary has. */
#include <string.h>
#include <utf8proc.h>

#include "data/tokenizers/internal.h"

enum { MAX_DECOMPOSITION = 4 };

static void put_cased(const TokenizerOptions *options, TextEncoder *encoder, int32_t code,
                      size_t origin) {
    (options->lowercase ? encoder_put_lowercase : encoder_put_code)(encoder, code, origin);
}

static void put_unaccented(const TokenizerOptions *options, TextEncoder *encoder, int32_t code,
                           size_t origin) {
    int32_t parts[MAX_DECOMPOSITION];
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    ASSERT(count <= MAX_DECOMPOSITION);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        if (!unicode_is_accent(parts[i]))
            put_cased(options, encoder, parts[i], origin);
}

static void put_character(const TokenizerOptions *options, TextEncoder *encoder, int32_t code,
                          size_t origin) {
    if (options->clean && unicode_is_control(code))
        return;
    if (options->clean && unicode_is_space(code))
        code = ' ';
    bool apart = options->space_chinese && unicode_is_chinese(code);
    if (apart)
        encoder_put(encoder, SLICE(" "), origin);
    (options->strip_accents ? put_unaccented : put_cased)(options, encoder, code, origin);
    if (apart)
        encoder_put(encoder, SLICE(" "), origin);
}

/* A fast path for a run of printable ASCII, which most text is. Returns where the run ends. */
static size_t put_ascii(const TokenizerOptions *options, TextEncoder *encoder, size_t at,
                        size_t end) {
    encoder_reserve(encoder, end - at);
    const uint8_t *source = (const uint8_t *)encoder->source;
    char *text = encoder->text;
    uint32_t *origins = encoder->origins;
    size_t length = encoder->length;
    int to_lower = options->lowercase ? 'a' - 'A' : 0;
    for (; at < end && source[at] >= ' ' && source[at] <= '~'; at++) {
        origins[length] = (uint32_t)at;
        text[length++] = (char)(source[at] + (source[at] >= 'A' && source[at] <= 'Z') * to_lower);
    }
    encoder->length = length;
    return at;
}

static void normalize(const Tokenizer *tokenizer, TextEncoder *encoder, size_t at, size_t end) {
    const TokenizerOptions *options = &tokenizer->options;
    while ((at = put_ascii(options, encoder, at, end)) < end) {
        size_t origin = at;
        put_character(options, encoder, utf8_next(encoder->source, &at), origin);
    }
}

static bool is_too_long(const Tokenizer *tokenizer, Slice word) {
    int64_t characters = (int64_t)word.length, limit = tokenizer->wordpiece.max_word;
    for (size_t i = 0; characters > limit && i < word.length; i++)
        characters -= utf8_continues(word.bytes[i]);
    return characters > limit;
}

typedef struct {
    int32_t id;
    uint32_t length;
} WordPiece;

/* Cuts a word into pieces, which it leaves in the encoder's scratch memory. Returns how many there
 * are, or 0 if some part of the word matches no piece. */
static size_t cut_word(const Tokenizer *tokenizer, TextEncoder *encoder, Slice word) {
    WordPiece *pieces = encoder_scratch(encoder, word.length * sizeof *pieces);
    size_t count = 0;
    for (TrieNode node = TRIE_ROOT; word.length > 0; node = tokenizer->wordpiece.continuation) {
        size_t length = 0;
        int32_t id = trie_longest(&tokenizer->pieces.trie, node, word, &length);
        if (id < 0)
            return 0;
        pieces[count++] = (WordPiece){id, (uint32_t)length};
        word = slice_between(word, length, word.length);
    }
    return count;
}

static void emit_word(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    Slice word = encoder_slice(encoder, begin, end);
    size_t count = is_too_long(tokenizer, word) ? 0 : cut_word(tokenizer, encoder, word);
    if (count == 0)
        encoder_emit(encoder, tokenizer->vocabulary.unknown, begin, end);
    const WordPiece *pieces = encoder->scratch;
    for (size_t i = 0; i < count; begin += pieces[i++].length)
        encoder_emit(encoder, pieces[i].id, begin, begin + pieces[i].length);
}

static void split(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    const char *text = encoder->text;
    size_t word = begin;
    for (size_t at = begin; at < end;) {
        size_t here = at;
        int32_t code = utf8_next(text, &at);
        if (code >= 'a' && code <= 'z')
            continue;
        bool space = unicode_is_space(code);
        if (!space && !unicode_is_punctuation(code))
            continue;
        if (word < here)
            emit_word(tokenizer, encoder, word, here);
        if (!space)
            emit_word(tokenizer, encoder, here, at);
        word = at;
    }
    if (word < end)
        emit_word(tokenizer, encoder, word, end);
}

static void join(const Tokenizer *tokenizer, const Slice *pieces, size_t count, char **text) {
    Slice prefix = {tokenizer->wordpiece.prefix, strlen(tokenizer->wordpiece.prefix)};
    for (size_t i = 0; i < count; i++) {
        size_t start = arrlenu(*text);
        Slice piece = pieces[i];
        if (i > 0 && slice_starts_with(piece, prefix))
            piece = (Slice){piece.bytes + prefix.length, piece.length - prefix.length};
        else if (i > 0)
            arrput(*text, ' ');
        buffer_append(text, piece);
        if (tokenizer->options.clean_up_pieces)
            clean_up_spaces(text, start);
    }
}

const TokenizerAlgorithm WORDPIECE = {"WordPiece", normalize, split, join};
