/* The tokenizer of RoBERTa, ModernBERT and CodeT5: a word starts as its bytes, and neighbours merge
 * in the order of a list. Pieces are spelt in an alphabet that has a printable character for each
 * byte. */
#include <string.h>
#include <utf8proc.h>

#include "data/tokenizers/internal.h"
#include "data/tokenizers/nfc.h"

/* Bytes that print in Latin-1 stand for themselves; the others, in order, from U+0100 on. */
static int32_t letter_for(int byte) {
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

/* The byte that a letter stands for, or -1. */
static int byte_for(int32_t letter) {
    int byte = letter < 0x100   ? letter
               : letter < 0x121 ? letter - 0x100
               : letter < 0x143 ? letter - 0x121 + 0x7F
                                : 0xAD;
    return letter_for(byte) == letter ? byte : -1;
}

static uint64_t pair_of(int32_t left, int32_t right) {
    return (uint64_t)left << 32 | (uint32_t)right;
}

int bpe_find_bytes(Tokenizer *tokenizer) {
    int missing = 0;
    for (int byte = 0; byte < 256; byte++) {
        char letter[4];
        size_t width = (size_t)utf8proc_encode_char(letter_for(byte), (uint8_t *)letter);
        tokenizer->bpe.byte_ids[byte] = trie_get(&tokenizer->pieces.trie, (Slice){letter, width});
        bool occurs = byte < 0xC0 || (byte >= 0xC2 && byte <= 0xF4);
        missing += occurs && tokenizer->bpe.byte_ids[byte] < 0;
    }
    return missing;
}

bool bpe_add_merge(Tokenizer *tokenizer, Slice left, Slice right, Error *error) {
    const Trie *trie = &tokenizer->pieces.trie;
    TrieNode node = trie_walk(trie, left);
    int32_t left_id = trie->edges[node].value, right_id = trie_get(trie, right);
    size_t length = 0;
    int32_t id = trie_longest(trie, node, right, &length);
    if (left_id < 0 || right_id < 0 || length != right.length)
        return input_error(
            error, "the merge of \"%.*s\" and \"%.*s\" needs a token that the vocabulary lacks",
            (int)min64((int64_t)left.length, MAX_PIECE_BYTES), left.bytes,
            (int)min64((int64_t)right.length, MAX_PIECE_BYTES), right.bytes);
    BpeMerge merge = {pair_of(left_id, right_id), (int32_t)arrlen(tokenizer->bpe.by_rank), id};
    arrput(tokenizer->bpe.by_rank, merge);
    hmputs(tokenizer->bpe.merges, merge);
    return true;
}

bool bpe_add_merge_line(Tokenizer *tokenizer, Slice line, Error *error) {
    const char *space = memchr(line.bytes, ' ', line.length);
    if (!space)
        return input_error(error, "a merge must be two tokens with a space between them");
    size_t left = (size_t)(space - line.bytes);
    return bpe_add_merge(tokenizer, (Slice){line.bytes, left},
                         (Slice){space + 1, line.length - left - 1}, error);
}

/* A piece of a word, kept at the place of its first byte. */
typedef struct {
    int32_t id; /* -1 once it is merged into the one before */
    uint32_t previous, next;
} Symbol;

/* The merges that are possible wait in a heap, so that a long word does not take quadratic time.
 * Each is its rank << 32 | its place, which puts the leftmost of equal merges first. The symbols
 * and, after them, the heap lie in the encoder's scratch memory. */
typedef struct {
    const Tokenizer *tokenizer;
    TextEncoder *encoder;
    Symbol *symbols;
    uint32_t length;
    uint64_t *heap;
    size_t queued, capacity;
} MergeQueue;

static void reserve_heap(MergeQueue *queue, size_t capacity) {
    size_t symbols = ((size_t)queue->length + 2) / 2 * 2; /* an even count aligns the heap */
    queue->symbols =
        encoder_scratch(queue->encoder, symbols * sizeof(Symbol) + capacity * sizeof(uint64_t));
    queue->heap = (uint64_t *)(void *)(queue->symbols + symbols);
    queue->capacity = capacity;
}

/* Queues the merge of the symbol at `at` with the next one, if there is such a merge. */
static void queue_merge(MergeQueue *queue, uint32_t at) {
    BpeMerge *merges = queue->tokenizer->bpe.merges;
    if (at >= queue->length || queue->symbols[at].next == queue->length || !merges)
        return;
    const Symbol *left = &queue->symbols[at];
    ptrdiff_t found;
    if (hmgeti_ts(merges, pair_of(left->id, queue->symbols[left->next].id), found) < 0)
        return;
    if (queue->queued == queue->capacity)
        reserve_heap(queue, queue->capacity + queue->length / 8 + 32);
    uint64_t *heap = queue->heap, entry = (uint64_t)merges[found].rank << 32 | at;
    size_t hole = queue->queued++;
    for (; hole > 0 && entry < heap[(hole - 1) / 2]; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = entry;
}

static uint64_t take_first(MergeQueue *queue) {
    uint64_t *heap = queue->heap, first = heap[0], last = heap[--queue->queued];
    size_t hole = 0;
    for (size_t child; (child = 2 * hole + 1) < queue->queued; hole = child) {
        child += child + 1 < queue->queued && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return first;
}

static void merge_all(MergeQueue *queue) {
    for (uint32_t at = 0; at < queue->length; at++)
        queue_merge(queue, at);
    while (queue->queued) {
        uint64_t entry = take_first(queue);
        const BpeMerge *merge = &queue->tokenizer->bpe.by_rank[entry >> 32];
        uint32_t at = (uint32_t)entry;
        Symbol *left = &queue->symbols[at], *right = &queue->symbols[left->next];
        if (pair_of(left->id, right->id) != merge->key)
            continue; /* one of the two has been merged with another since */
        left->id = merge->id;
        left->next = right->next;
        right->id = -1;
        queue->symbols[left->next].previous = at;
        queue_merge(queue, left->previous);
        queue_merge(queue, at);
    }
}

static void emit_word(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    MergeQueue queue = {tokenizer, encoder, .length = (uint32_t)(end - begin)};
    reserve_heap(&queue, 32);
    for (uint32_t at = 0; at < queue.length; at++) {
        int32_t id = tokenizer->bpe.byte_ids[(uint8_t)encoder->text[begin + at]];
        queue.symbols[at] = (Symbol){id, at - 1, at + 1};
    }
    queue.symbols[queue.length] = (Symbol){.id = -1};
    merge_all(&queue);
    const Symbol *symbols = queue.symbols;
    for (uint32_t at = 0; at < queue.length; at = symbols[at].next)
        if (symbols[at].id >= 0)
            encoder_emit(encoder, symbols[at].id, begin + at, begin + symbols[at].next);
}

typedef enum { LETTER, NUMBER, SPACE, OTHER } CharClass;

static CharClass class_of_next(const char *text, size_t *at) {
    int32_t code = utf8_next(text, at);
    return unicode_is_letter(code)   ? LETTER
           : unicode_is_space(code)  ? SPACE
           : unicode_is_number(code) ? NUMBER
                                     : OTHER;
}

/* How much of `text` GPT-2's pattern takes:
 *     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
static size_t word_length(Slice text) {
    static const char *const CLITICS[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (int i = 0; text.bytes[0] == '\'' && i < COUNT_OF(CLITICS); i++)
        if (slice_starts_with(text, (Slice){CLITICS[i], strlen(CLITICS[i])}))
            return strlen(CLITICS[i]);

    size_t at = text.bytes[0] == ' ' && text.length > 1, last = at;
    CharClass class = class_of_next(text.bytes, &at);
    for (size_t next = at; at < text.length && class_of_next(text.bytes, &next) == class; at = next)
        last = at;
    bool leaves_a_space = class == SPACE && at < text.length && last > 0;
    return leaves_a_space ? last : at;
}

static void normalize(const Tokenizer *tokenizer, TextEncoder *encoder, size_t begin, size_t end) {
    encoder_copy(encoder, begin, end);
    if (tokenizer->bpe.nfc)
        nfc_apply(encoder);
}

static void split(const Tokenizer *tokenizer, TextEncoder *encoder, size_t at, size_t end) {
    if (tokenizer->options.prefix_space && encoder->text[at] != ' ')
        at = encoder_prepend(encoder, SLICE(" "), at, encoder->origins[at]);
    while (at < end) {
        size_t stop = at + word_length(encoder_slice(encoder, at, end));
        emit_word(tokenizer, encoder, at, stop);
        at = stop;
    }
}

/* An added token may have characters outside the alphabet, and is then copied as it is. */
static void append_bytes(char **bytes, Slice piece) {
    size_t start = arrlenu(*bytes);
    for (size_t at = 0; at < piece.length;) {
        int byte = byte_for(utf8_next(piece.bytes, &at));
        if (byte < 0) {
            arrsetlen(*bytes, start);
            buffer_append(bytes, piece);
            return;
        }
        arrput(*bytes, (char)byte);
    }
}

static void join(const Tokenizer *tokenizer, const Slice *pieces, size_t count, char **text) {
    char *bytes = NULL;
    for (size_t i = 0; i < count; i++)
        append_bytes(&bytes, pieces[i]);
    utf8_append_repaired(text, (Slice){bytes, arrlenu(bytes)}, SLICE("\uFFFD"));
    arrfree(bytes);
}

const TokenizerAlgorithm BYTE_BPE = {"BPE", normalize, split, join};
