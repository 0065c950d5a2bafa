/* What a tokenizer is made of. A text goes through it in four steps:
 *
 *     cut out the added tokens that match the text as written     added.c
 *     normalise what lies between them                            normalize
 *     cut out the added tokens that match normalised text         added.c
 *     split the rest into words, and each word into pieces        split */
#pragma once

#include "base/json.h"
#include "data/tokenizers/charmap.h"
#include "data/tokenizers/encoder.h"
#include "data/tokenizers/pieces.h"

typedef struct {
    const char *name; /* as in tokenizer.json */
    /* Appends the normal form of part of the source to the encoder's text. */
    void (*normalize)(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end);
    /* Emits the tokens of part of that text, which is not empty. */
    void (*split)(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end);
    /* Appends the text that pieces stand for to an stb_ds array. */
    void (*join)(const Tokenizer *tokenizer, const Slice *pieces, size_t count, char **text);
} TokenizerAlgorithm;

extern const TokenizerAlgorithm WORDPIECE, UNIGRAM, BYTE_BPE, PLAIN_BYTES;

typedef enum {
    ROLE_BOS,
    ROLE_EOS,
    ROLE_UNK,
    ROLE_SEP,
    ROLE_PAD,
    ROLE_CLS,
    ROLE_MASK,
    ROLES
} TokenRole;
extern const char *const ROLE_KEYS[ROLES]; /* as in tokenizer_config.json */

/* The fingerprint hashes these bytes, so a new option needs a place of its own. */
typedef struct {
    bool clean, space_chinese, strip_accents, lowercase; /* WordPiece */
    bool prefix_space;                                   /* Unigram and BPE */
    bool trim_offsets;                                   /* BPE and MPNet */
    bool split_special;                  /* a special token in a text is treated as plain text */
    bool clean_up_pieces, clean_up_text; /* decoding drops the spaces before punctuation */
} TokenizerOptions;

/* How Unigram treats spaces. T5's and XLM-R's classes drop them all, which is all zeros here. */
typedef struct {
    bool keep;                              /* each space becomes a word mark */
    bool collapse, strip_left, strip_right; /* with `keep`, the spaces that go beforehand */
    bool prefix_only_first;                 /* only the start of the text gets a prefix space */
} SpaceRules;

/* What DeBERTa's class does to a text before those rules, in this order. It has no character map.
 */
typedef struct {
    bool lowercase;
    bool squeeze; /* a tab, a line break, or a run of any white space becomes one space */
    bool nfc;
    bool isolate_punctuation; /* each mark is a word */
} UnigramSteps;

/* The pattern of `squeeze` in tokenizer.json. */
#define SQUEEZE_PATTERN "\\s{2,}|[\\n\\r\\t]"

static inline bool has_unigram_steps(UnigramSteps steps) {
    return steps.lowercase || steps.squeeze || steps.nfc || steps.isolate_punctuation;
}

enum { MOST_EXTRAS = 3 };

/* The defaults of one of Hugging Face's tokenizer classes. */
typedef struct {
    const char *class_name;
    const TokenizerAlgorithm *algorithm;
    TokenizerOptions options;
    const char *roles[ROLES];
    TokenRole opener, closer; /* the tokens before and after a text; ROLES for none */
    int32_t separators;       /* how many closers stand between the texts of a pair */
    uint8_t second_type;
    /* Whether a role's token takes the spaces beside it, when no file gives more than its text. */
    bool lstrips[ROLES], rstrips[ROLES];
    const char *extras[MOST_EXTRAS]; /* further special tokens, unless the files list their own */
    bool adds_mask;                  /* its mask token is added to a vocabulary that lacks it */
} TokenizerFamily;

extern const TokenizerFamily BERT_TOKENIZER, MPNET_TOKENIZER, T5_TOKENIZER, XLMR_TOKENIZER,
    CAMEMBERT_TOKENIZER, DEBERTA_TOKENIZER, ROBERTA_TOKENIZER, BYT5_TOKENIZER;

/* Values that those classes do not let a config change. */
#define WORDPIECE_PREFIX "##"
enum { WORDPIECE_MAX_WORD = 100, T5_UNKNOWN = 2, XLMR_UNKNOWN = 3 };

typedef struct {
    char *key;  /* its text */
    int32_t id; /* while loading, the one that a file stated, or -1 */
    bool special, normalized, lstrip, rstrip, single_word;
} AddedToken;

typedef struct {
    Trie trie; /* its values are indices of `added`; without edges, there is nothing to match */
    bool starts[256];
} AddedMatcher;

typedef struct {
    uint64_t key; /* left << 32 | right */
    int32_t rank, id;
} BpeMerge;

typedef enum { PIECE_PLAIN, PIECE_ADDED, PIECE_SPECIAL } PieceKind;

struct Tokenizer {
    const TokenizerFamily *family;
    TokenizerOptions options;
    Vocabulary vocabulary;
    int32_t roles[ROLES]; /* ids, or -1 */
    /* The type that the template gives a second text, and whether the model gets to see it. */
    uint8_t template_second_type;
    bool gives_token_types;

    Pieces pieces;
    int32_t own_pieces; /* how many the vocabulary has; added tokens follow them */
    uint8_t *kinds;     /* a PieceKind for each id */
    AddedToken *added;  /* an stb_ds string map */
    AddedMatcher as_written, as_normalized;

    struct {
        char *prefix; /* of pieces that continue a word */
        TrieNode continuation;
        int64_t max_word; /* in characters */
    } wordpiece;
    struct {
        double *scores; /* an stb_ds array, by id */
        double unknown_score;
        Charmap charmap;
        UnigramSteps steps;
        SpaceRules spaces;
        bool strips_first; /* those rules' stripping comes before the character map */
    } unigram;
    struct {
        int32_t byte_ids[256]; /* -1 for a byte that has no piece */
        BpeMerge *merges;      /* an stb_ds map */
        BpeMerge *by_rank;     /* an stb_ds array of the same merges */
        bool nfc;              /* a text is brought to Unicode's normal form C first */
    } bpe;

    /* Only saving needs these. */
    Json *config;       /* tokenizer_config.json, or NULL */
    char *real_path;    /* of the file that the pieces came from */
    bool is_distilbert; /* its class is BERT's, but without token types */
};

/* SentencePiece's sign for the space before a word. */
#define WORD_MARK "\u2581"
enum { WORD_MARK_CODE = 0x2581 };

/* Sets the tokenizer's family, and takes that family's defaults. */
void tokenizer_set_family(Tokenizer *tokenizer, const TokenizerFamily *family);

/* Sets the special tokens that the family puts round a text. False if the tokenizer lacks one. */
bool tokenizer_family_template(const Tokenizer *tokenizer, Vocabulary *vocabulary);
bool special_runs_equal(SpecialRun a, SpecialRun b);

typedef struct {
    int32_t id;
    size_t begin, end;
} AddedMatch;

/* The first added token in `text` from `from` on. If there is none, the match is at the end of the
 * text and has the id -1. */
AddedMatch added_next(const Tokenizer *tokenizer, const AddedMatcher *matcher, Slice text,
                      size_t from);

/* Add the merges in order of rank, after the pieces. The caller adds the place to an error. */
MUST_CHECK bool bpe_add_merge(Tokenizer *tokenizer, Slice left, Slice right, Error *error);
MUST_CHECK bool bpe_add_merge_line(Tokenizer *tokenizer, Slice line, Error *error);

/* Fills `byte_ids`, and returns how many bytes of UTF-8 have no piece. */
int bpe_find_bytes(Tokenizer *tokenizer);

MUST_CHECK bool unigram_add_piece(Tokenizer *tokenizer, Slice text, double score, Error *error);

/* Sets and indexes the pieces of PLAIN_BYTES, which are always the same. */
MUST_CHECK bool bytes_add_pieces(Tokenizer *tokenizer, Error *error);

/* Drops the spaces before punctuation and English clitics, from `start` of an stb_ds array on. */
void clean_up_spaces(char **text, size_t start);

/* Sets `fingerprint` and `cache_key` in the vocabulary, once the rest is complete. */
void tokenizer_set_fingerprints(Tokenizer *tokenizer);
