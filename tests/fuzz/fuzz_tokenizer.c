/* Fuzzes loading a folder of tokenizer files in any format, and then encoding, decoding and
 * saving. */
#include "base/containers.h"
#include "base/file.h"
#include "base/text.h"
#include "data/tokenizer.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/vocabularies.h"

static const char TEXT[] = "\n@@text\nab  Café A\u0301 a's [MASK]<mask> </s>new\u200b中 😀\r\n▁b ";

/* Ends the current seed, and makes a second seed from the tokenizer.json that it is saved as. */
static void end_in_both_forms(void) {
    seed_put_text(TEXT);
    seed_unpack("in");
    seed_end();
    Tokenizer *tokenizer = tokenizer_load("in", &fuzz_error);
    fuzz_empty("out");
    MUST(tokenizer && tokenizer_save(tokenizer, "out", &fuzz_error));
    tokenizer_free(tokenizer);
    seed_put_folder("out");
    seed_put_text(TEXT);
    seed_end();
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    fuzz_start();
    seed_put_wordpiece();
    seed_put_text("\n@@added_tokens.json\n{`new`: 12}\n@@special_tokens_map.json\n"
                  "{`mask_token`: {`content`: `[MASK]`, `lstrip`: true, `single_word`: true}, "
                  "`additional_special_tokens`: [`<mask>`]}");
    end_in_both_forms();
    seed_put_unigram("spiece.model");
    end_in_both_forms();
    seed_put_unigram("sentencepiece.bpe.model");
    end_in_both_forms();
    seed_put_unigram("spm.model");
    seed_put_text("\n@@tokenizer_config.json\n{`do_lower_case`: true, `split_by_punct`: true, "
                  "`cls_token`: `[CLS]`, `sep_token`: `[SEP]`}");
    end_in_both_forms();
    seed_put_unigram("sentencepiece.bpe.model");
    seed_put_text("\n@@config.json\n{`model_type`: `camembert`}"
                  "\n@@tokenizer_config.json\n{`bos_token`: `<pad>`}");
    end_in_both_forms();
    seed_put_bpe();
    end_in_both_forms();
    seed_put_text("\n@@tokenizer.json\n{`normalizer`: {`type`: `NFC`}, `pre_tokenizer`: {`type`: "
                  "`ByteLevel`}, `model`: {`vocab`: {`<s>`: 0, `</s>`: 1, `a`: 2, `Ã`: 3, `ģ`: 4}, "
                  "`merges`: []}}");
    end_in_both_forms();
    seed_put_text(
        "\n@@tokenizer_config.json\n{`tokenizer_class`: `ByT5Tokenizer`, `extra_ids`: 2}");
    end_in_both_forms();
    return 0;
}

static bool is_boundary(Slice text, size_t at) {
    return at == text.length || (at < text.length && !utf8_continues(text.bytes[at]));
}

static Token *encode(const Tokenizer *tokenizer, Slice text) {
    Token *tokens = NULL;
    tokenizer_encode(tokenizer, text.bytes, text.length, &tokens);
    return tokens;
}

static void assert_sound(const Tokenizer *tokenizer, Slice text, const Token *tokens) {
    const int32_t size = tokenizer_vocabulary(tokenizer)->size;
    int32_t *ids = NULL;
    for (int64_t i = 0; i < arrlen(tokens); i++) {
        Token token = tokens[i];
        ASSERT(token.id >= 0 && token.id < size && token.begin <= token.end);
        ASSERT(is_boundary(text, token.begin) && is_boundary(text, token.end));
        arrput(ids, token.id);
    }
    for (int32_t id = -1; id <= min64(size, 32); id++)
        arrput(ids, id);
    char *decoded = tokenizer_decode(tokenizer, ids, arrlen(ids));
    ASSERT(utf8_valid_length(decoded, strlen(decoded)) == strlen(decoded));
    free(decoded);
    arrfree(ids);
}

static void assert_survives_saving(const Tokenizer *tokenizer, Slice text, const Token *tokens) {
    fuzz_empty("out");
    MUST(tokenizer_save(tokenizer, "out", &fuzz_error));
    Tokenizer *saved = tokenizer_load("out", &fuzz_error);
    MUST(saved);
    Token *again = encode(saved, text);
    ASSERT(arrlen(again) == arrlen(tokens));
    ASSERT(!tokens || !again || memcmp(again, tokens, arrlenu(tokens) * sizeof *tokens) == 0);
    arrfree(again);
    tokenizer_free(saved);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* One high id makes a large vocabulary that is mostly gaps, and is slow to write. */
    enum { MOST_SAVED = 1000 };
    fuzz_unpack("in", (Slice){(const char *)data, size});
    Tokenizer *tokenizer = tokenizer_load("in", &fuzz_error);
    if (!fuzz_accepted(tokenizer))
        return 0;
    Mapping file;
    if (file_map("in/text", &file, &(Error){0})) {
        const char *bytes = (const char *)file.bytes;
        const Slice text = {bytes, utf8_valid_length(bytes, (size_t)file.size)};
        Token *tokens = encode(tokenizer, text);
        assert_sound(tokenizer, text, tokens);
        if (tokenizer_vocabulary(tokenizer)->size <= MOST_SAVED)
            assert_survives_saving(tokenizer, text, tokens);
        arrfree(tokens);
        file_unmap(&file);
    }
    tokenizer_free(tokenizer);
    return 0;
}
