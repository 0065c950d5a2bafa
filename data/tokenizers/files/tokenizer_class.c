/* Hugging Face loads a tokenizer through a Python class, which the files name. The class decides
 * which files are read and which settings count, so one that we do not know is refused. */
#include <fnmatch.h>

#include "data/tokenizers/files/load.h"

/* The patterns are fnmatch's extended ones. A generic class runs tokenizer.json as it is. */
#define GENERIC_CLASSES "@(PreTrainedTokenizer?(Fast)|TokenizersBackend)"
#define CLASSES(names) "@(" names ")Tokenizer?(Fast)"
#define LIKE_BERT \
    "Bert|Electra|MobileBert|ConvBert|SqueezeBert|LayoutLM|Lxmert|RetriBert|DPR*Encoder"

static const char *const CLASSES_BY_FORMAT[] = {
    [FORMAT_CLASS_ALONE] = CLASSES("ByT5"),
    [FORMAT_TOKENIZER_JSON] = CLASSES(LIKE_BERT "|DistilBert|MPNet|?(M)T5|XLMRoberta|Camembert|"
                                                "DebertaV2|Roberta|Bart|Longformer|GPT2"),
    [FORMAT_VOCAB_TXT] = CLASSES(LIKE_BERT "|DistilBert|MPNet"),
    [FORMAT_T5_SENTENCEPIECE] = CLASSES("?(M)T5|DebertaV2"),
    [FORMAT_XLMR_SENTENCEPIECE] = CLASSES("XLMRoberta|Camembert"),
    [FORMAT_VOCAB_JSON] = CLASSES("Roberta"),
    [FORMAT_DEBERTA_SENTENCEPIECE] = CLASSES("DebertaV2"),
};

static bool matches(const char *pattern, const char *name) {
    return name && fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

char *tokenizer_find_class_alone(const char *folder) {
    static const char *const FILES[] = {"tokenizer_config.json", "config.json"};
    char *found = NULL;
    bool named = false;
    for (int i = 0; !named && i < COUNT_OF(FILES); i++) {
        JsonFile file = {0}; /* a broken one is reported when it is read again */
        if (json_file_open_optional(&file, folder, FILES[i], &(Error){0})) {
            const char *class = json_text(json_get(file.root, "tokenizer_class"));
            named = class != NULL;
            if (matches(CLASSES_BY_FORMAT[FORMAT_CLASS_ALONE], class))
                found = xstrdup(file.path);
        }
        json_file_close(&file);
    }
    return found;
}

/* `class` and `model_type` may each be NULL. */
static const TokenizerFamily *family_named(const char *class, const char *model_type) {
    static const struct {
        const char *classes, *model_type;
        const TokenizerFamily *family;
    } NAMED[] = {
        {CLASSES("MPNet"), "mpnet", &MPNET_TOKENIZER},
        {CLASSES("Camembert"), "camembert", &CAMEMBERT_TOKENIZER},
        {CLASSES("DebertaV2"), "deberta-v2", &DEBERTA_TOKENIZER},
    };
    for (int i = 0; i < COUNT_OF(NAMED); i++)
        if (class ? matches(NAMED[i].classes, class) : matches(NAMED[i].model_type, model_type))
            return NAMED[i].family;
    return NULL;
}

const TokenizerFamily *tokenizer_choose_family(const TokenizerLoader *loader,
                                               const TokenizerFamily *usual) {
    const TokenizerFamily *named = loader->named_family;
    return named && named->algorithm == usual->algorithm ? named : usual;
}

static bool check_class(TokenizerLoader *loader, const JsonFile *file, const Json *class) {
    if (!class)
        return true;
    if (!json_file_expect(file, class, JSON_STRING, "tokenizer_class"))
        return false;
    bool has_pipeline = loader->format == FORMAT_TOKENIZER_JSON;
    loader->is_generic = has_pipeline && matches(GENERIC_CLASSES, class->text);
    return loader->is_generic || matches(CLASSES_BY_FORMAT[loader->format], class->text) ||
           json_file_reject(file, class, "the tokenizer_class %s is not supported with %s%s",
                            class->text, basename(loader->path),
                            has_pipeline
                                ? "; if that file describes it fully, use PreTrainedTokenizerFast"
                                : "");
}

static bool check_no_custom_code(const JsonFile *config) {
    const Json *map = json_setting(config->root, "auto_map");
    return !(json_is(map, JSON_ARRAY) || json_setting(map, "AutoTokenizer")) ||
           json_file_reject(config, map,
                            "auto_map names a tokenizer in Python code, which cannot be run here; "
                            "remove it if the files alone describe the tokenizer");
}

/* Whether the class gives the model token_type_ids when model_input_names does not say. */
static bool class_gives_token_types(const TokenizerLoader *loader, const char *class) {
    /* The generic class stopped giving them in transformers 5, which renamed it and began to write
     * `backend`. A model expects what the version that saved it gave. */
    if (loader->is_generic)
        return !matches("TokenizersBackend", class) && !json_get(loader->config.root, "backend");
    return !class || matches(CLASSES(LIKE_BERT "|DebertaV2"), class);
}

bool tokenizer_read_class(TokenizerLoader *loader) {
    Tokenizer *tokenizer = loader->tokenizer;
    const JsonFile *file = &loader->config;
    JsonFile model = {0};
    /* The model's config counts only if the tokenizer's names no class. A broken one is reported
     * when it is read for the model. */
    if (!json_setting(file->root, "tokenizer_class") &&
        json_file_open_optional(&model, loader->folder, "config.json", &(Error){0})) {
        model.error = loader->error;
        file = &model;
    }
    const Json *class = json_setting(file->root, "tokenizer_class");
    bool ok = check_class(loader, file, class) && check_no_custom_code(&loader->config);
    const char *model_type = json_text(json_get(model.root, "model_type"));
    loader->named_family = family_named(json_text(class), model_type);
    tokenizer->is_distilbert =
        class ? matches("DistilBert*", json_text(class)) : matches("distilbert", model_type);
    tokenizer->gives_token_types =
        !tokenizer->is_distilbert && class_gives_token_types(loader, json_text(class));
    json_file_close(&model);
    return ok;
}
