/* The fingerprint is a hash of everything that decides a text's tokens, and of nothing else, so a
 * tokenizer has the same one in every file format. */
#include <string.h>

#include "base/random.h"
#include "data/tokenizers/internal.h"

/* Raise it with any change to the code that changes the tokens of some text. */
enum { REVISION = 1 };

static void mix(uint64_t *hash, int64_t value) {
    *hash = random_mix(*hash + 0x9e3779b97f4a7c15u) ^ (uint64_t)value;
}

static void mix_bytes(uint64_t *hash, const void *bytes, size_t length) {
    mix(hash, (int64_t)length);
    for (size_t at = 0; at < length; at += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)bytes + at, (size_t)min64(sizeof word, (int64_t)(length - at)));
        mix(hash, word);
    }
}

static void mix_text(uint64_t *hash, const char *text) {
    mix_bytes(hash, text, text ? strlen(text) : 0);
}

/* Added tokens and merges are summed, because the order in which a file lists them is free. */
static void mix_sets(uint64_t *hash, const Tokenizer *tokenizer) {
    uint64_t sum = 0;
    for (ptrdiff_t i = 0; i < shlen(tokenizer->added); i++) {
        const AddedToken *a = &tokenizer->added[i];
        int flags =
            a->special | a->normalized << 1 | a->lstrip << 2 | a->rstrip << 3 | a->single_word << 4;
        sum += random_at((uint64_t)a->id, (uint64_t)flags);
    }
    mix(hash, (int64_t)sum);
    for (ptrdiff_t i = 0; i < hmlen(tokenizer->bpe.merges); i++)
        sum += random_at(tokenizer->bpe.merges[i].key, (uint64_t)tokenizer->bpe.merges[i].rank);
    mix(hash, (int64_t)sum);
}

static uint64_t fingerprint_of(const Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    const SpecialRun specials[] = {vocabulary->before, vocabulary->between, vocabulary->after};
    TokenizerOptions options = tokenizer->options;
    options.clean_up_pieces = options.clean_up_text = false;
    /* MPNet's trimming moves only the offsets of <mask>, and older token files lack it. */
    options.trim_offsets &= tokenizer->family->algorithm == &BYTE_BPE;

    uint64_t hash = REVISION;
    mix_text(&hash, tokenizer->family->algorithm->name);
    mix_bytes(&hash, &options, sizeof options);
    mix_bytes(&hash, specials, sizeof specials);
    mix_bytes(&hash, tokenizer->roles, sizeof tokenizer->roles);
    mix(&hash, tokenizer->template_second_type);
    mix(&hash, vocabulary->unknown);
    mix(&hash, tokenizer->own_pieces);
    for (int32_t id = 0; id < vocabulary->size; id++) {
        Slice piece = pieces_text(&tokenizer->pieces, id);
        mix_bytes(&hash, piece.bytes, piece.length);
    }
    mix_sets(&hash, tokenizer);
    mix_text(&hash, tokenizer->wordpiece.prefix);
    mix(&hash, tokenizer->wordpiece.max_word);
    mix_bytes(&hash, tokenizer->unigram.scores,
              arrlenu(tokenizer->unigram.scores) * sizeof(double));
    mix_bytes(&hash, tokenizer->unigram.charmap.blob, tokenizer->unigram.charmap.size);
    /* Left out when they are the usual ones, so that existing token files keep their tokenizer. */
    const SpaceRules *spaces = &tokenizer->unigram.spaces;
    if (spaces->keep || spaces->prefix_only_first)
        mix_bytes(&hash, spaces, sizeof *spaces);
    if (has_unigram_steps(tokenizer->unigram.steps))
        mix_bytes(&hash, &tokenizer->unigram.steps, sizeof(UnigramSteps));
    if (tokenizer->bpe.nfc)
        mix_text(&hash, "NFC");
    return random_mix(hash);
}

void tokenizer_set_fingerprints(Tokenizer *tokenizer) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    vocabulary->cache_key = vocabulary->fingerprint = fingerprint_of(tokenizer);
    if (vocabulary->second_type != tokenizer->template_second_type)
        mix_text(&vocabulary->cache_key, "no token types");
    if (tokenizer->unigram.strips_first) /* older token files lack it */
        mix_text(&vocabulary->cache_key, "strips first");
    if (vocabulary->truncates_left)
        mix_text(&vocabulary->cache_key, "truncates on the left");
}
