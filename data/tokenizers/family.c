/* The defaults of Hugging Face's tokenizer classes. */
#include "data/tokenizers/internal.h"

const char *const ROLE_KEYS[ROLES] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                      "pad_token", "cls_token", "mask_token"};

const TokenizerFamily BERT_TOKENIZER = {
    .class_name = "BertTokenizer",
    .algorithm = &WORDPIECE,
    .options = {.clean = true, .space_chinese = true, .clean_up_pieces = true},
    .roles = {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"},
    .opener = ROLE_CLS,
    .closer = ROLE_SEP,
    .separators = 1,
    .second_type = 1,
};

const TokenizerFamily MPNET_TOKENIZER = {
    .class_name = "MPNetTokenizer",
    .algorithm = &WORDPIECE,
    .options = {.clean = true,
                .space_chinese = true,
                .trim_offsets = true,
                .clean_up_pieces = true},
    .roles = {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"},
    .opener = ROLE_CLS,
    .closer = ROLE_SEP,
    .separators = 2,
    .lstrips = {[ROLE_MASK] = true},
};

const TokenizerFamily T5_TOKENIZER = {
    .class_name = "T5Tokenizer",
    .algorithm = &UNIGRAM,
    .options = {.prefix_space = true},
    .roles = {NULL, "</s>", "<unk>", NULL, "<pad>", NULL, NULL},
    .opener = ROLES,
    .closer = ROLE_EOS,
    .separators = 1,
};

const TokenizerFamily XLMR_TOKENIZER = {
    .class_name = "XLMRobertaTokenizer",
    .algorithm = &UNIGRAM,
    .options = {.prefix_space = true},
    .roles = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
    .opener = ROLE_BOS,
    .closer = ROLE_EOS,
    .separators = 2,
};

const TokenizerFamily CAMEMBERT_TOKENIZER = {
    .class_name = "CamembertTokenizer",
    .algorithm = &UNIGRAM,
    .options = {.prefix_space = true},
    .roles = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
    .opener = ROLE_BOS,
    .closer = ROLE_EOS,
    .separators = 2,
    .lstrips = {[ROLE_MASK] = true},
    .extras = {"<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"},
};

const TokenizerFamily DEBERTA_TOKENIZER = {
    .class_name = "DebertaV2Tokenizer",
    .algorithm = &UNIGRAM,
    .options = {.prefix_space = true},
    .roles = {"[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"},
    .opener = ROLE_CLS,
    .closer = ROLE_SEP,
    .separators = 1,
    .second_type = 1,
    .adds_mask = true,
};

const TokenizerFamily ROBERTA_TOKENIZER = {
    .class_name = "RobertaTokenizer",
    .algorithm = &BYTE_BPE,
    .options = {.trim_offsets = true},
    .roles = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
    .opener = ROLE_CLS,
    .closer = ROLE_SEP,
    .separators = 2,
};

const TokenizerFamily BYT5_TOKENIZER = {
    .class_name = "ByT5Tokenizer",
    .algorithm = &PLAIN_BYTES,
    .roles = {NULL, "</s>", "<unk>", NULL, "<pad>", NULL, NULL},
    .opener = ROLES,
    .closer = ROLE_EOS,
    .separators = 1,
    .lstrips = {[ROLE_EOS] = true, [ROLE_UNK] = true, [ROLE_PAD] = true},
    .rstrips = {[ROLE_EOS] = true, [ROLE_UNK] = true, [ROLE_PAD] = true},
};

void tokenizer_set_family(Tokenizer *tokenizer, const TokenizerFamily *family) {
    tokenizer->family = family;
    tokenizer->options = family->options;
    if (family->algorithm == &WORDPIECE) {
        tokenizer->wordpiece.prefix = xstrdup(WORDPIECE_PREFIX);
        tokenizer->wordpiece.max_word = WORDPIECE_MAX_WORD;
    }
}

bool tokenizer_family_template(const Tokenizer *tokenizer, Vocabulary *vocabulary) {
    const TokenizerFamily *family = tokenizer->family;
    bool opens = family->opener != ROLES;
    int32_t opener = opens ? tokenizer->roles[family->opener] : 0;
    int32_t closer = tokenizer->roles[family->closer];
    vocabulary->before = (SpecialRun){{opener}, opens};
    vocabulary->between =
        (SpecialRun){{closer, family->separators > 1 ? closer : 0}, family->separators};
    vocabulary->after = (SpecialRun){{closer}, 1};
    vocabulary->second_type = family->second_type;
    return opener >= 0 && closer >= 0;
}

bool special_runs_equal(SpecialRun a, SpecialRun b) {
    return a.count == b.count && a.ids[0] == b.ids[0] && a.ids[1] == b.ids[1];
}
