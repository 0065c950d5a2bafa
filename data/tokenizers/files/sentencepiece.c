/* SentencePiece's model file, a protocol buffer, with the ids that each family gives its pieces. */
#include <string.h>

#include "base/file.h"
#include "data/tokenizers/files/load.h"

/* Numbers from sentencepiece_model.proto. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, TYPE_USER = 4 };
enum { TRAINER_ALGORITHM = 3, TRAINER_SPACE_AS_SUFFIX = 24, TRAINER_BYTE_FALLBACK = 35 };
enum { NORMALIZER_CHARMAP = 2, NORMALIZER_PREFIX = 3 };
enum { ALGORITHM_UNIGRAM = 1 };
enum { WIRE_VARINT = 0, WIRE_64 = 1, WIRE_BYTES = 2, WIRE_32 = 5 };

typedef struct {
    uint64_t number;
    uint64_t value; /* of a varint */
    Slice bytes;    /* of any other kind */
} Field;

static bool take_varint(Slice *message, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && message->length; shift += 7) {
        uint8_t byte = (uint8_t)*message->bytes++;
        message->length--;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool damaged(Error *error) {
    return input_error(error, "not a whole SentencePiece model; fetch the file again");
}

static bool take_field(Slice *message, Field *field, Error *error) {
    uint64_t tag, size = 0;
    bool ok = take_varint(message, &tag);
    *field = (Field){.number = tag >> 3, .bytes = SLICE("")};
    switch (tag & 7) {
    case WIRE_VARINT: ok = ok && take_varint(message, &field->value); break;
    case WIRE_BYTES: ok = ok && take_varint(message, &size); break;
    case WIRE_32: size = 4; break;
    case WIRE_64: size = 8; break;
    default: ok = false;
    }
    if (!ok || size > message->length)
        return damaged(error);
    field->bytes = (Slice){message->bytes, size};
    *message = (Slice){message->bytes + size, message->length - size};
    return true;
}

static bool read_piece(Tokenizer *tokenizer, Slice message, Error *error) {
    Slice text = SLICE("");
    float score = 0;
    uint64_t type = 0;
    for (Field field; message.length;) {
        if (!take_field(&message, &field, error))
            return false;
        if (field.number == PIECE_TEXT)
            text = field.bytes;
        else if (field.number == PIECE_SCORE && field.bytes.length == sizeof score)
            memcpy(&score, field.bytes.bytes, sizeof score);
        else if (field.number == PIECE_TYPE)
            type = field.value;
    }
    int32_t id = pieces_count(&tokenizer->pieces);
    if (!unigram_add_piece(tokenizer, text, score, error))
        return false;
    if (type == TYPE_UNKNOWN)
        tokenizer->vocabulary.unknown = id;
    if ((type == TYPE_CONTROL || type == TYPE_USER) && text.length) {
        char *name = xstrndup(text.bytes, text.length);
        added_declare(tokenizer, name, type == TYPE_CONTROL)->normalized = false;
        free(name);
    }
    return true;
}

static bool read_trainer(Slice message, Error *error) {
    for (Field field; message.length;) {
        if (!take_field(&message, &field, error))
            return false;
        if (field.number == TRAINER_ALGORITHM && field.value != ALGORITHM_UNIGRAM)
            return input_error(error,
                               "only SentencePiece models of model_type unigram are supported");
        if (field.number == TRAINER_SPACE_AS_SUFFIX && field.value)
            return input_error(error, "treat_whitespace_as_suffix is not supported");
        if (field.number == TRAINER_BYTE_FALLBACK && field.value) /* as mT5's has */
            log_note("the tokenizer's byte_fallback is not used: as in Hugging Face, a character "
                     "that the vocabulary lacks becomes the unknown token");
    }
    return true;
}

static bool read_normalizer(Tokenizer *tokenizer, Slice message, Error *error) {
    for (Field field; message.length;) {
        if (!take_field(&message, &field, error))
            return false;
        if (field.number == NORMALIZER_PREFIX)
            tokenizer->options.prefix_space = field.value;
        if (field.number == NORMALIZER_CHARMAP &&
            !charmap_load(&tokenizer->unigram.charmap, field.bytes, error))
            return false;
    }
    return true;
}

/* The first `skip` pieces are left out. */
static bool read_model(Tokenizer *tokenizer, Slice message, int skip, Error *error) {
    bool ok = true, whole = false;
    for (Field field; ok && message.length;) {
        if (!take_field(&message, &field, error))
            return false;
        if (field.number == MODEL_PIECE)
            ok = skip-- > 0 || read_piece(tokenizer, field.bytes, error);
        else if (field.number == MODEL_TRAINER)
            ok = read_trainer(field.bytes, error);
        else if (field.number == MODEL_NORMALIZER) /* it comes after the pieces */
            ok = whole = read_normalizer(tokenizer, field.bytes, error);
    }
    return ok && (whole || damaged(error));
}

static bool add_name(Tokenizer *tokenizer, const char *name, Error *error) {
    return unigram_add_piece(tokenizer, (Slice){name, strlen(name)}, 0, error);
}

/* The sentinels follow the pieces, with <extra_id_0> last. Unless their count is given, they are
 * added only where the file does not end in its own, as mT5's does. */
static bool read_t5(Tokenizer *tokenizer, Slice model, int sentinels, Error *error) {
    tokenizer_set_family(tokenizer, &T5_TOKENIZER);
    bool ok = read_model(tokenizer, model, 0, error);
    Slice last = pieces_text(&tokenizer->pieces, pieces_count(&tokenizer->pieces) - 1);
    if (sentinels < 0)
        sentinels = slice_starts_with(last, SLICE(WORD_MARK "<extra_id_0>")) ? 0 : T5_SENTINELS;
    while (ok && sentinels-- > 0)
        ok = add_name(tokenizer, sentinel_name("", sentinels).text, error);
    return ok;
}

/* Four tokens in fairseq's order replace SentencePiece's first three, and <mask> comes last. */
static bool read_xlmr(Tokenizer *tokenizer, Slice model, Error *error) {
    tokenizer_set_family(tokenizer, &XLMR_TOKENIZER);
    tokenizer->vocabulary.unknown = XLMR_UNKNOWN;
    return add_name(tokenizer, "<s>", error) && add_name(tokenizer, "<pad>", error) &&
           add_name(tokenizer, "</s>", error) && add_name(tokenizer, "<unk>", error) &&
           read_model(tokenizer, model, 3, error) && add_name(tokenizer, "<mask>", error);
}

/* Five tokens replace SentencePiece's first, and <mask> comes last. The fifth stands for that first
 * piece, and scores too low to be chosen. */
static bool read_camembert(Tokenizer *tokenizer, Slice model, Error *error) {
    tokenizer_set_family(tokenizer, &CAMEMBERT_TOKENIZER);
    tokenizer->vocabulary.unknown = XLMR_UNKNOWN;
    return add_name(tokenizer, "<s>NOTUSED", error) && add_name(tokenizer, "<pad>", error) &&
           add_name(tokenizer, "</s>NOTUSED", error) && add_name(tokenizer, "<unk>", error) &&
           unigram_add_piece(tokenizer, SLICE("<unk>NOTUSED"), -100, error) &&
           read_model(tokenizer, model, 1, error) && add_name(tokenizer, "<mask>", error);
}

/* The pieces keep their ids. */
static bool read_deberta(Tokenizer *tokenizer, Slice model, Error *error) {
    tokenizer_set_family(tokenizer, &DEBERTA_TOKENIZER);
    return read_model(tokenizer, model, 0, error);
}

bool tokenizer_read_sentencepiece(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    Error *error = loader->error;
    int64_t sentinels = -1;
    Mapping file;
    if (!json_file_count(&loader->config, loader->config.root, "extra_ids", MAX_SENTINELS,
                         &sentinels) ||
        !file_map(loader->path, &file, error))
        return false;
    Slice model = {(const char *)file.bytes, (size_t)file.size};
    bool ok;
    if (loader->format == FORMAT_DEBERTA_SENTENCEPIECE ||
        loader->named_family == &DEBERTA_TOKENIZER)
        ok = read_deberta(tokenizer, model, error);
    else if (loader->format == FORMAT_T5_SENTENCEPIECE)
        ok = read_t5(tokenizer, model, (int)sentinels, error);
    else if (loader->named_family == &CAMEMBERT_TOKENIZER)
        ok = read_camembert(tokenizer, model, error);
    else
        ok = read_xlmr(tokenizer, model, error);
    file_unmap(&file);
    if (!ok)
        return error_within(error, "%s", loader->path);
    pieces_index(&tokenizer->pieces);
    return true;
}
