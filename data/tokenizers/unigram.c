/* SentencePiece's tokenizer, for T5, XLM-R and DeBERTa: words end at spaces, and each is cut into
 * the pieces whose scores have the highest sum. */
#include <math.h>

#include "data/tokenizers/internal.h"
#include "data/tokenizers/nfc.h"

/* How far an unknown character scores below the worst piece. */
#define UNKNOWN_PENALTY 10.0

/* Beside the ids of pieces, a place in a word may hold one of these. */
enum { NOT_REACHED = -1, UNKNOWN_CHARACTER = -2 };

/* A piece reaches at most MAX_PIECE_BYTES ahead, so the scores of a word of any length fit a ring.
 */
enum { SCORE_RING = 2 * MAX_PIECE_BYTES };

/* The state of the Viterbi search. For each place in the word, it holds the best way found so far
 * to cut the text before that place. */
typedef struct {
    int32_t *last_pieces; /* by place */
    double scores[SCORE_RING];
} Lattice;

bool unigram_add_piece(Tokenizer *tokenizer, Slice text, double score, Error *error) {
    int32_t id = pieces_count(&tokenizer->pieces);
    if (!isfinite(score))
        return input_error(error, "the score of token %d is not a finite number", id);
    if (id == 0 || score - UNKNOWN_PENALTY < tokenizer->unigram.unknown_score)
        tokenizer->unigram.unknown_score = score - UNKNOWN_PENALTY;
    arrput(tokenizer->unigram.scores, score);
    return pieces_set(&tokenizer->pieces, id, text, error);
}

/* Narrows a part of a text, as the normalizer Strip does. */
static void strip(const SpaceRules *rules, const char *text, size_t *begin, size_t *end) {
    for (size_t at = *begin; rules->strip_left && *begin < *end; *begin = at)
        if (!unicode_is_space(utf8_next(text, &at)))
            break;
    for (size_t at = *end; rules->strip_right && *begin < *end; *end = at)
        if (!unicode_is_space(utf8_previous(text, &at)))
            break;
}

/* Applies Strip if it `strips`, and Replace, which shortens runs of spaces, to the encoder's text.
 */
static void remove_extra_spaces(const SpaceRules *rules, bool strips, TextEncoder *encoder) {
    size_t begin = ENCODER_MARGIN, end = encoder->length;
    if (strips)
        strip(rules, encoder->text, &begin, &end);
    encoder->length = ENCODER_MARGIN;
    for (size_t at = begin; at < end; at++) {
        if (rules->collapse && at + 1 < end && memcmp(encoder->text + at, "  ", 2) == 0)
            continue;
        encoder->text[encoder->length] = encoder->text[at];
        encoder->origins[encoder->length++] = encoder->origins[at];
    }
}

static void copy_in_lowercase(TextEncoder *encoder, size_t begin, size_t end) {
    for (size_t at = begin; at < end;) {
        const size_t origin = at;
        encoder_put_lowercase(encoder, utf8_next(encoder->source, &at), origin);
    }
}

/* The space that replaces a run comes from the run's last character. */
static void squeeze_spaces(TextEncoder *encoder) {
    const size_t end = encoder->length;
    encoder->length = ENCODER_MARGIN;
    bool in_run = false;
    for (size_t at = ENCODER_MARGIN; at < end;) {
        size_t begin = at;
        const int32_t code = utf8_next(encoder->text, &at);
        const bool is_space = unicode_is_space(code), ends_run = in_run && is_space;
        in_run = is_space && at < end && unicode_is_space(utf8_next(encoder->text, &(size_t){at}));
        if (in_run)
            continue;
        if (ends_run || code == '\n' || code == '\r' || code == '\t') {
            begin = at - 1;
            encoder->text[begin] = ' ';
        }
        for (; begin < at; begin++) {
            encoder->text[encoder->length] = encoder->text[begin];
            encoder->origins[encoder->length++] = encoder->origins[begin];
        }
    }
}

static void normalize(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    const SpaceRules *rules = &tokenizer->unigram.spaces;
    const UnigramSteps *steps = &tokenizer->unigram.steps;
    if (tokenizer->unigram.strips_first)
        strip(rules, encoder->source, &begin, &end);
    if (steps->lowercase)
        copy_in_lowercase(encoder, begin, end);
    else
        charmap_apply(&tokenizer->unigram.charmap, encoder, begin, end);
    if (steps->squeeze)
        squeeze_spaces(encoder);
    if (steps->nfc)
        nfc_apply(encoder);
    if (rules->keep)
        remove_extra_spaces(rules, !tokenizer->unigram.strips_first, encoder);
}

static void consider_piece(Lattice *lattice, size_t begin, size_t end, int32_t id, double score) {
    score += lattice->scores[begin % SCORE_RING];
    if (lattice->last_pieces[end] == NOT_REACHED || score > lattice->scores[end % SCORE_RING]) {
        lattice->last_pieces[end] = id;
        lattice->scores[end % SCORE_RING] = score;
    }
}

static void search_lattice(const Tokenizer *tokenizer, Slice word, int32_t *last_pieces) {
    const Trie *trie = &tokenizer->pieces.trie;
    Lattice lattice; /* a score is always written before it is read, so only the first is set */
    lattice.last_pieces = last_pieces;
    lattice.scores[0] = 0;
    for (size_t at = 0; at <= word.length; at++)
        last_pieces[at] = NOT_REACHED;
    for (size_t at = 0, width; at < word.length; at += width) {
        width = utf8_width(word.bytes[at]);
        bool known = false;
        TrieNode node = TRIE_ROOT;
        for (size_t length = 1; node && at + length <= word.length; length++) {
            node = trie_step(trie, node, word.bytes[at + length - 1]);
            int32_t id = trie->edges[node].value;
            if (id >= 0) {
                consider_piece(&lattice, at, at + length, id, tokenizer->unigram.scores[id]);
                known |= length == width;
            }
        }
        if (!known)
            consider_piece(&lattice, at, at + width, UNKNOWN_CHARACTER,
                           tokenizer->unigram.unknown_score);
    }
}

/* Follows the best way back from the end of the word, and moves each of its pieces from the place
 * where it ends to the place where it begins. */
static void reverse_best_way(const Pieces *pieces, Slice word, int32_t *ids) {
    size_t at = word.length;
    for (int32_t id = ids[at]; at > 0;) {
        if (id == UNKNOWN_CHARACTER)
            utf8_previous(word.bytes, &at);
        else
            at -= pieces->extents[id].length;
        int32_t earlier = ids[at];
        ids[at] = id;
        id = earlier;
    }
}

static void cut_word(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    Slice word = encoder_slice(encoder, begin, end);
    int32_t *ids = encoder_scratch(encoder, (word.length + 1) * sizeof *ids);
    search_lattice(tokenizer, word, ids);
    reverse_best_way(&tokenizer->pieces, word, ids);

    const int32_t unknown = tokenizer->vocabulary.unknown;
    for (size_t start = 0, at = 0; at < word.length;) {
        int32_t id = ids[at] == UNKNOWN_CHARACTER ? unknown : ids[at];
        at += ids[at] == UNKNOWN_CHARACTER ? utf8_width(word.bytes[at])
                                           : tokenizer->pieces.extents[id].length;
        /* Unknown characters in a row make one token. */
        if (id == unknown && at < word.length && (ids[at] == UNKNOWN_CHARACTER || ids[at] == id))
            continue;
        encoder_emit(encoder, id, begin + start, begin + at);
        start = at;
    }
}

/* Puts the word mark before a word, in the place of its space if it starts with one. */
static void emit_word(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    if (begin == end)
        return;
    uint32_t origin = encoder->origins[begin];
    bool wants_mark = tokenizer->options.prefix_space &&
                      (origin == 0 || !tokenizer->unigram.spaces.prefix_only_first);
    if (encoder->text[begin] == ' ')
        begin = encoder_prepend(encoder, SLICE(WORD_MARK), begin + 1, origin);
    else if (wants_mark && !slice_starts_with(encoder_slice(encoder, begin, end), SLICE(WORD_MARK)))
        begin = encoder_prepend(encoder, SLICE(WORD_MARK), begin, origin);
    cut_word(tokenizer, encoder, begin, end);
}

static void split(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    const bool keeps_spaces = tokenizer->unigram.spaces.keep;
    size_t word = begin;
    for (size_t at = begin; at < end;) {
        size_t here = at;
        int32_t code = utf8_next(encoder->text, &at);
        bool dropped = !keeps_spaces && unicode_is_space(code);
        if (dropped || code == ' ' || code == WORD_MARK_CODE) {
            emit_word(tokenizer, encoder, word, here);
            word = dropped ? at : here;
        } else if (tokenizer->unigram.steps.isolate_punctuation && unicode_is_punctuation(code)) {
            emit_word(tokenizer, encoder, word, here);
            emit_word(tokenizer, encoder, here, at);
            word = at;
        }
    }
    emit_word(tokenizer, encoder, word, end);
}

static void join(const Tokenizer *tokenizer, const Slice *pieces, size_t count, char **text) {
    for (size_t i = 0; i < count; i++) {
        for (size_t at = 0; at < pieces[i].length;) {
            Slice character = {pieces[i].bytes + at, utf8_width(pieces[i].bytes[at])};
            if (utf8_next(pieces[i].bytes, &at) != WORD_MARK_CODE)
                buffer_append(text, character);
            else if (i > 0 || !tokenizer->options.prefix_space)
                arrput(*text, ' ');
        }
    }
}

const TokenizerAlgorithm UNIGRAM = {"Unigram", normalize, split, join};
