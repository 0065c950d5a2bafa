/* The plain formats: BERT's vocab.txt, RoBERTa's vocab.json with merges.txt, and ByT5's lack of any
 * file. */
#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

#include "base/text.h"
#include "data/tokenizers/files/load.h"

typedef bool LineFn(Tokenizer *tokenizer, Slice text, int64_t number, Error *error);

/* Calls `take` for each line that is not blank, without its trailing spaces. */
static bool read_lines(TokenizerLoader *loader, const char *path, LineFn *take) {
    LineReader *reader = lines_open(path, loader->error);
    if (!reader)
        return false;
    Line line;
    ReadResult result;
    while ((result = lines_next(reader, &line, loader->error)) == READ_ONE) {
        Slice text = {line.text, line.length};
        for (size_t at = text.length; at > 0 && unicode_is_space(utf8_previous(text.bytes, &at));)
            text.length = at;
        if (text.length && !take(loader->tokenizer, text, line.number, loader->error)) {
            error_within(loader->error, "%s:%" PRId64, path, line.number);
            break;
        }
    }
    lines_close(reader);
    return result == READ_END;
}

static bool check_line_ends(Slice text, int64_t number, Error *error) {
    return number > 1 || !memchr(text.bytes, '\r', text.length) ||
           input_error(error, "the lines end in a bare carriage return; save them with LF or CRLF");
}

static bool take_piece(Tokenizer *tokenizer, Slice text, int64_t number, Error *error) {
    return check_line_ends(text, number, error) &&
           pieces_set(&tokenizer->pieces, number - 1, text, error);
}

static bool take_merge(Tokenizer *tokenizer, Slice text, int64_t number, Error *error) {
    return check_line_ends(text, number, error) && (slice_starts_with(text, SLICE("#version")) ||
                                                    bpe_add_merge_line(tokenizer, text, error));
}

/* Names such as [CLS] and <S> have capitals in any vocabulary. */
static bool has_capitals(const Pieces *pieces) {
    for (int32_t id = 0; id < pieces_count(pieces); id++) {
        Slice piece = pieces_text(pieces, id);
        if (piece.bytes[0] == '[' || piece.bytes[0] == '<')
            continue;
        for (size_t at = 0; at < piece.length;) {
            int32_t code = utf8_next(piece.bytes, &at);
            if (utf8proc_tolower(code) != code)
                return true;
        }
    }
    return false;
}

bool tokenizer_read_vocab_txt(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    tokenizer_set_family(tokenizer, tokenizer_choose_family(loader, &BERT_TOKENIZER));
    if (!read_lines(loader, loader->path, take_piece))
        return false;
    if (pieces_count(&tokenizer->pieces) == 0)
        return input_error(loader->error, "%s: the file is empty; it needs a token a line",
                           loader->path);
    pieces_index(&tokenizer->pieces);
    if (!json_setting(loader->config.root, "do_lower_case")) {
        bool cased = has_capitals(&tokenizer->pieces);
        tokenizer->options.lowercase = tokenizer->options.strip_accents = !cased;
        log_note(
            "%s has %s, so it is taken as %s; do_lower_case in tokenizer_config.json overrides "
            "that",
            loader->path, cased ? "capitals" : "no capitals", cased ? "cased" : "uncased");
    }
    return true;
}

bool tokenizer_read_piece_ids(Tokenizer *tokenizer, const JsonFile *file, const Json *object) {
    if (!json_file_expect(file, object, JSON_OBJECT, "the vocabulary"))
        return false;
    JSON_EACH(entry, object) {
        int64_t id;
        if (!json_to_int(entry, &id))
            return json_file_reject(
                file, entry, "the id of \"%s\" must be a whole number, not %.40s", entry->key,
                json_is(entry, JSON_NUMBER) ? entry->text : json_type_name(entry));
        if (!pieces_set(&tokenizer->pieces, id, (Slice){entry->key, entry->key_length},
                        file->error))
            return json_file_locate_error(file, entry);
    }
    pieces_index(&tokenizer->pieces);
    return true;
}

bool tokenizer_read_vocab_json(TokenizerLoader *loader) {
    tokenizer_set_family(loader->tokenizer, &ROBERTA_TOKENIZER);
    char *merges = xformat("%s/merges.txt", loader->folder);
    JsonFile file;
    bool ok = json_file_open(&file, loader->path, loader->error) &&
              tokenizer_read_piece_ids(loader->tokenizer, &file, file.root) &&
              read_lines(loader, merges, take_merge);
    if (ok && !loader->tokenizer->bpe.by_rank)
        log_warning("%s has no merges, so each byte of text is a token", merges);
    json_file_close(&file);
    free(merges);
    return ok;
}

bool tokenizer_read_class_alone(TokenizerLoader *loader) {
    const Json *settings = loader->config.root;
    int64_t extra_ids = 125;
    tokenizer_set_family(loader->tokenizer, &BYT5_TOKENIZER);
    if (!json_file_count(&loader->config, settings, "extra_ids", MAX_SENTINELS, &extra_ids))
        return false;
    for (int i = 0; i < extra_ids; i++)
        added_declare(loader->tokenizer, sentinel_name("", i).text, true);
    return bytes_add_pieces(loader->tokenizer, loader->error);
}
