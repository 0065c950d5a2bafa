/* utf8proc knows how each character decomposes and how each pair composes. It cannot say where the
 * characters of a normal form came from, so the three steps of the algorithm are taken here. */
#include "data/tokenizers/nfc.h"

#include <utf8proc.h>

enum {
    FIRST_MARK_LEAD = 0xCC, /* a text of smaller bytes is below U+0300, and so is normal already */
    LONGEST_DECOMPOSITION = 4,
    BEFORE_HANGUL_FINALS = 0x11A7, /* older releases of utf8proc take it for one, and drop it */
};

typedef struct {
    int32_t code;
    uint32_t place;  /* before any reordering */
    uint32_t origin; /* in the source */
    uint8_t combining_class;
    uint8_t consumed; /* how many characters of the text it stands for; 0 if it was split off one */
} Character;

/* Fills the scratch memory with the decomposed text from `at` on, and returns its length. */
static size_t decompose(TextEncoder *encoder, size_t at) {
    size_t count = 0;
    while (at < encoder->length) {
        const uint32_t origin = encoder->origins[at];
        int32_t codes[LONGEST_DECOMPOSITION] = {utf8_next(encoder->text, &at)};
        const bool inert = unicode_escapes_nfc(codes[0]);
        const utf8proc_ssize_t parts =
            inert ? 1
                  : utf8proc_decompose_char(codes[0], codes, COUNT_OF(codes), UTF8PROC_DECOMPOSE,
                                            NULL);
        ASSERT(parts >= 1 && parts <= COUNT_OF(codes));
        Character *list = encoder_scratch(encoder, (count + COUNT_OF(codes)) * sizeof *list);
        for (int i = 0; i < parts; i++, count++) {
            const int class = inert ? 0 : utf8proc_get_property(codes[i])->combining_class;
            list[count] = (Character){codes[i], (uint32_t)count, origin, (uint8_t) class, i == 0};
        }
    }
    return count;
}

static int by_class(const void *a, const void *b) {
    const Character *x = a, *y = b;
    if (x->combining_class != y->combining_class)
        return x->combining_class - y->combining_class;
    return (x->place > y->place) - (x->place < y->place);
}

static void sort_marks(Character *list, size_t count) {
    for (size_t begin = 0, end; begin < count; begin = end + 1) {
        for (end = begin; end < count && list[end].combining_class;)
            end++;
        if (end - begin > 1)
            qsort(list + begin, end - begin, sizeof *list, by_class);
    }
}

/* Merges `next` into `starter`, if Unicode has one character for the two. */
static bool merge(Character *starter, Character next) {
    int32_t pair[] = {starter->code, next.code};
    if (next.code == BEFORE_HANGUL_FINALS ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        unicode_escapes_nfc(pair[0]))
        return false;
    starter->code = pair[0];
    starter->consumed += next.consumed;
    return true;
}

/* Returns the new length. */
static size_t compose(Character *list, size_t count) {
    Character *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const Character next = list[i];
        const bool reaches = starter && (starter == &list[kept - 1] ||
                                         list[kept - 1].combining_class < next.combining_class);
        if (reaches && merge(starter, next))
            continue;
        if (next.combining_class == 0)
            starter = &list[kept];
        list[kept++] = next;
    }
    return kept;
}

void nfc_apply(TextEncoder *encoder) {
    size_t start = ENCODER_MARGIN;
    while (start < encoder->length && (uint8_t)encoder->text[start] < FIRST_MARK_LEAD)
        start++;
    if (start == encoder->length)
        return;
    if (start > ENCODER_MARGIN)
        utf8_previous(encoder->text, &start); /* a mark may belong to that character */

    const size_t count = decompose(encoder, start);
    Character *list = encoder_scratch(encoder, count * (sizeof *list + sizeof(uint32_t)));
    uint32_t *origins = (uint32_t *)(list + count); /* of the text's characters, in order */
    for (size_t i = 0, characters = 0; i < count; i++)
        if (list[i].consumed)
            origins[characters++] = list[i].origin;
    sort_marks(list, count);
    const size_t kept = compose(list, count);

    /* Hugging Face deals the origins out in order, even to marks that have changed places. */
    encoder->length = start;
    for (size_t i = 0, next = 0; i < kept; next += list[i++].consumed)
        encoder_put_code(encoder, list[i].code,
                         origins[list[i].consumed || next == 0 ? next : next - 1]);
}
