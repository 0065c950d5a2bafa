/* Added tokens: strings, such as [MASK], that become one token wherever they stand in a text. */
#include <string.h>

#include "data/tokenizers/load.h"

Added *added_find(Tokenizer *tokenizer, const char *text) {
    return shgetp_null(tokenizer->added, text);
}

Added *added_declare(Tokenizer *tokenizer, const char *text, bool special) {
    if (!added_find(tokenizer, text)) {
        Added blank = {.key = xstrdup(text)};
        shputs_if_new(tokenizer->added, blank);
    }
    Added *added = added_find(tokenizer, text);
    *added = (Added){added->key, -1, .special = special, .normalized = !special};
    return added;
}

Added *added_read(Tokenizer *tokenizer, const Document *file, const Json *value, bool special) {
    const Json *text = json_is(value, JSON_OBJECT) ? json_get(value, "content") : value;
    if (!json_text(text) || text->length == 0 || strlen(text->text) != text->length) {
        document_reject(file, value, "a token must be some text, or an object with it as content");
        return NULL;
    }
    if (!special && !document_flag(file, value, "special", &special))
        return NULL;
    Added *added = added_declare(tokenizer, text->text, special);
    bool ok = document_flag(file, value, "normalized", &added->normalized) &&
              document_flag(file, value, "lstrip", &added->lstrip) &&
              document_flag(file, value, "rstrip", &added->rstrip) &&
              document_flag(file, value, "single_word", &added->single_word);
    return ok ? added : NULL;
}

bool added_read_id(Added *added, const Document *file, const Json *value) {
    int64_t id;
    if (!json_to_int(value, &id) || id < 0 || id >= MAX_PIECES)
        return document_reject(file, value, "the id of \"%s\" must be a whole number from 0 to %d",
                               added->key, MAX_PIECES - 1);
    added->id = (int32_t)id;
    return true;
}

/* Those with no stated id go last, in the order of their declaration. */
static int by_stated_id(const void *a, const void *b) {
    const Added *x = *(Added *const *)a, *y = *(Added *const *)b;
    if (x->id != y->id)
        return (uint32_t)x->id < (uint32_t)y->id ? -1 : 1;
    return (x > y) - (x < y);
}

/* As in Hugging Face, a token keeps its id in the vocabulary or else takes the next. */
static bool assign_id(Loader *loader, Added *added) {
    Pieces *pieces = &loader->tokenizer->pieces;
    int32_t id = pieces_find(pieces, added->key);
    if (id < 0) {
        id = pieces_count(pieces);
        if (!pieces_set(pieces, id, (Slice){added->key, strlen(added->key)}, loader->error))
            return error_within(loader->error, "%s: among the added tokens", loader->folder);
    }
    if (added->id >= 0 && added->id != id)
        log_warning("%s: the added token \"%s\" is listed as %d, but its place makes it %d",
                    loader->folder, added->key, added->id, id);
    added->id = id;
    return true;
}

static bool assign_ids(Loader *loader) {
    size_t count = shlenu(loader->tokenizer->added);
    Added **order = NEW(Added *, count);
    for (size_t i = 0; i < count; i++)
        order[i] = &loader->tokenizer->added[i];
    qsort((void *)order, count, sizeof *order, by_stated_id);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = assign_id(loader, order[i]);
    free((void *)order);
    return ok;
}

static bool build_matcher(Loader *loader, Matcher *matcher, bool normalized) {
    const Tokenizer *tokenizer = loader->tokenizer;
    Pieces patterns = {0};
    Encoder encoder = {0};
    bool ok = true;
    for (ptrdiff_t i = 0; ok && i < shlen(tokenizer->added); i++) {
        const Added *added = &tokenizer->added[i];
        if (added->normalized != normalized || (added->special && tokenizer->options.split_special))
            continue;
        Slice pattern = {added->key, strlen(added->key)};
        if (normalized) {
            encoder.source = added->key;
            encoder.length = 0;
            tokenizer->family->algorithm->normalize(tokenizer, &encoder, 0, pattern.length);
            pattern = encoder.length ? encoder_slice(&encoder, 0, encoder.length) : SLICE("");
        }
        ok = pieces_set(&patterns, i, pattern, loader->error);
        if (pattern.length)
            matcher->starts[(uint8_t)pattern.bytes[0]] = true;
    }
    if (ok && pieces_count(&patterns)) {
        pieces_index(&patterns);
        matcher->trie = patterns.trie;
        patterns.trie = (Trie){0};
    }
    encoder_free(&encoder);
    pieces_free(&patterns);
    return ok || error_within(loader->error, "%s: among the added tokens", loader->folder);
}

bool added_settle(Loader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    tokenizer->own_pieces = pieces_count(&tokenizer->pieces);
    if (!assign_ids(loader))
        return false;
    tokenizer->kinds = NEW(uint8_t, pieces_count(&tokenizer->pieces));
    for (ptrdiff_t i = 0; i < shlen(tokenizer->added); i++) {
        const Added *added = &tokenizer->added[i];
        tokenizer->kinds[added->id] = added->special ? PIECE_SPECIAL : PIECE_ADDED;
    }
    return build_matcher(loader, &tokenizer->as_written, false) &&
           build_matcher(loader, &tokenizer->as_normalized, true);
}

static bool is_inside_a_word(Slice text, size_t begin, size_t end) {
    return (begin > 0 && unicode_is_wordlike(utf8_previous(text.bytes, &begin))) ||
           (end < text.length && unicode_is_wordlike(utf8_next(text.bytes, &end)));
}

static Match with_spaces(const Added *added, Slice text, size_t from, size_t begin, size_t end) {
    for (size_t at = begin; added->lstrip && at > from; begin = at)
        if (!unicode_is_space(utf8_previous(text.bytes, &at)))
            break;
    for (size_t at = end; added->rstrip && at < text.length; end = at)
        if (!unicode_is_space(utf8_next(text.bytes, &at)))
            break;
    return (Match){added->id, begin, end};
}

Match added_next(const Tokenizer *tokenizer, const Matcher *matcher, Slice text, size_t from) {
    for (size_t at = from; matcher->trie.edges && at < text.length; at++) {
        if (!matcher->starts[(uint8_t)text.bytes[at]])
            continue;
        size_t length = 0;
        Slice rest = {text.bytes + at, text.length - at};
        int32_t index = trie_longest(&matcher->trie, TRIE_ROOT, rest, &length);
        if (index < 0)
            continue;
        const Added *added = &tokenizer->added[index];
        if (!added->single_word || !is_inside_a_word(text, at, at + length))
            return with_spaces(added, text, from, at, at + length);
        at += length - 1;
    }
    return (Match){-1, text.length, text.length};
}
