#include "hub/datasets/card.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/containers.h"
#include "base/text.h"

/* libyaml's time grows with the square of the depth. With aliases, a few bytes can repeat a long
 * list or text any number of times, so what is copied from the document has a limit too. */
enum { MOST_DEPTH = 100, MOST_MERGES = 4, MOST_COPIED_BYTES = 64 * MIB, BYTES_A_STEP = 16 };

typedef struct {
    const char *path;
    yaml_document_t document;
    int64_t budget; /* what is left of MOST_COPIED_BYTES */
    Error *error;
} Card;

typedef const yaml_node_t Node;

/* ---- YAML ---- */

static bool is_fence(const char *line) {
    return strncmp(line, "---", 3) == 0 && strchr("\r\n", line[3 + strspn(line + 3, " \t")]);
}

/* The length of the text before the closing "---", or 0 if the README has no YAML. The opening
 * "---" is YAML's own start of a document, so it stays, and lines keep their numbers. */
static size_t header_length(const char *readme) {
    const char *start = readme + strspn(readme, " \t\r\n");
    if (!is_fence(start))
        return 0;
    for (const char *end = start; (end = strchr(end + 1, '\n'));)
        if (is_fence(end + 1))
            return (size_t)(end + 1 - readme);
    return 0;
}

static void start_parser(yaml_parser_t *parser, const char *text, size_t length) {
    if (!yaml_parser_initialize(parser))
        fatal_error("no memory for a YAML parser");
    yaml_parser_set_input_string(parser, (const unsigned char *)text, length);
}

/* A syntax error ends the search, and is reported when the document is loaded. */
static bool is_too_deep(const char *text, size_t length) {
    yaml_parser_t parser;
    start_parser(&parser, text, length);
    int depth = 0;
    yaml_event_t event;
    for (bool more = true; more && depth <= MOST_DEPTH && yaml_parser_parse(&parser, &event);) {
        depth += event.type == YAML_SEQUENCE_START_EVENT || event.type == YAML_MAPPING_START_EVENT;
        depth -= event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT;
        more = event.type != YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return depth > MOST_DEPTH;
}

static bool load(Card *card, const char *text, size_t length) {
    if (is_too_deep(text, length))
        return input_error(card->error, "%s: its YAML is nested more than %d deep", card->path,
                           MOST_DEPTH);
    yaml_parser_t parser;
    start_parser(&parser, text, length);
    const bool ok = yaml_parser_load(&parser, &card->document) ||
                    input_error(card->error, "%s:%zu: its YAML is not valid: %s", card->path,
                                parser.problem_mark.line + 1,
                                parser.problem ? parser.problem : "it is too large");
    yaml_parser_delete(&parser);
    return ok;
}

static Node *node_at(Card *card, int index) {
    card->budget -= BYTES_A_STEP;
    return card->budget < 0 ? NULL : yaml_document_get_node(&card->document, index);
}

static bool is_kind(Node *node, yaml_node_type_t type) {
    return node && node->type == type;
}

static bool is_null(Node *node) {
    if (!node)
        return true;
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;
    const char *text = (const char *)node->data.scalar.value;
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

/* NULL unless the node is a scalar that is not null. */
static const char *text_of(Card *card, Node *node) {
    if (!is_kind(node, YAML_SCALAR_NODE) || is_null(node))
        return NULL;
    card->budget -= (int64_t)node->data.scalar.length;
    return (const char *)node->data.scalar.value;
}

/* These two take any node but a sequence as a list of itself alone. */
static int64_t item_count(Node *node) {
    return is_kind(node, YAML_SEQUENCE_NODE)
               ? node->data.sequence.items.top - node->data.sequence.items.start
               : !is_null(node);
}

static Node *item_at(Card *card, Node *node, int64_t index) {
    return is_kind(node, YAML_SEQUENCE_NODE) ? node_at(card, node->data.sequence.items.start[index])
                                             : node;
}

#define EACH_PAIR(pair, node)                                             \
    for (const yaml_node_pair_t *pair = (node)->data.mapping.pairs.start; \
         pair < (node)->data.mapping.pairs.top && card->budget >= 0; pair++)

/* The key "<<" merges other mappings into this one. */
static Node *find_merged(Card *card, Node *mapping, const char *key, int merges) {
    if (!is_kind(mapping, YAML_MAPPING_NODE) || merges > MOST_MERGES)
        return NULL;
    Node *found = NULL, *merged = NULL;
    EACH_PAIR(pair, mapping) {
        const char *name = text_of(card, node_at(card, pair->key));
        if (name && strcmp(name, key) == 0)
            found = node_at(card, pair->value);
        else if (name && strcmp(name, "<<") == 0)
            merged = node_at(card, pair->value);
    }
    for (int64_t i = 0; !found && card->budget >= 0 && i < item_count(merged); i++)
        found = find_merged(card, item_at(card, merged, i), key, merges + 1);
    return found;
}

static Node *find(Card *card, Node *mapping, const char *key) {
    return find_merged(card, mapping, key, 0);
}

/* ---- Configs ---- */

static bool reject(const Card *card, Node *node, const char *cause) {
    return input_error(card->error, "%s:%zu: %s", card->path, node->start_mark.line + 1, cause);
}

static const char *without_leading_dots(const char *path) {
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    return strcmp(path, ".") == 0 ? "" : path;
}

static char *folder_prefix(const char *data_dir) {
    const char *folder = without_leading_dots(data_dir ? data_dir : "");
    return xformat("%s%s", folder, *folder && folder[strlen(folder) - 1] != '/' ? "/" : "");
}

static bool add_split(Card *card, const char *name, Node *paths, CardConfig *config) {
    for (int64_t i = 0; i < arrlen(config->splits); i++, card->budget--)
        if (strcmp(config->splits[i].name, name) == 0)
            return reject(card, paths, "data_files lists this split twice");
    arrput(config->splits, ((SplitPatterns){.name = xstrdup(name)}));
    for (int64_t i = 0; i < item_count(paths); i++) {
        const char *path = text_of(card, item_at(card, paths, i));
        if (!path)
            return reject(card, paths, "a split's files must be a path or a list of paths");
        card->budget -= (int64_t)strlen(config->folder);
        arrput(arrlast(config->splits).patterns,
               xformat("%s%s", config->folder, without_leading_dots(path)));
    }
    return true;
}

static bool read_data_files(Card *card, Node *files, CardConfig *config) {
    if (item_count(files) == 0)
        return true;
    if (!is_kind(item_at(card, files, 0), YAML_MAPPING_NODE))
        return add_split(card, "train", files, config);
    for (int64_t i = 0; i < item_count(files); i++) {
        Node *item = item_at(card, files, i), *paths = find(card, item, "path");
        const char *name = text_of(card, find(card, item, "split"));
        if (!name || !paths)
            return reject(card, files, "each item of data_files needs a split and a path");
        if (!add_split(card, name, paths, config))
            return false;
    }
    return true;
}

static bool is_among(const char *word, const char *const *words, int count) {
    for (int i = 0; word && i < count; i++)
        if (strcasecmp(word, words[i]) == 0)
            return true;
    return false;
}

static char *join_items(Card *card, Node *list) {
    char *joined = NULL;
    for (int64_t i = 0; i < item_count(list); i++) {
        const char *item = text_of(card, item_at(card, list, i));
        if (i > 0)
            arrput(joined, ',');
        for (; item && *item; item++)
            arrput(joined, *item);
    }
    arrput(joined, '\0');
    char *text = xstrdup(joined);
    arrfree(joined);
    return text;
}

static void read_settings(Card *card, Node *entry, CardConfig *config) {
    static const char *const OTHER_KEYS[] = {"config_name", "data_files", "data_dir",    "default",
                                             "features",    "version",    "description", "<<"};
    EACH_PAIR(pair, entry) {
        const char *key = text_of(card, node_at(card, pair->key));
        if (!key || is_among(key, OTHER_KEYS, COUNT_OF(OTHER_KEYS)))
            continue;
        const ReaderSetting setting = {xstrdup(key), join_items(card, node_at(card, pair->value))};
        arrput(config->settings, setting);
    }
}

static bool read_configs(Card *card, CardConfig **configs) {
    static const char *const TRUE_WORDS[] = {"true", "yes", "on"};
    Node *list = find(card, yaml_document_get_root_node(&card->document), "configs");
    for (int64_t i = 0; i < item_count(list); i++) {
        Node *entry = item_at(card, list, i);
        const char *name = text_of(card, find(card, entry, "config_name"));
        if (!name)
            return reject(card, entry ? entry : list, "each of the configs needs a config_name");
        const char *is_default = text_of(card, find(card, entry, "default"));
        const CardConfig config = {
            .name = xstrdup(name),
            .is_default = is_among(is_default, TRUE_WORDS, COUNT_OF(TRUE_WORDS)),
            .folder = folder_prefix(text_of(card, find(card, entry, "data_dir")))};
        arrput(*configs, config);
        read_settings(card, entry, &arrlast(*configs));
        if (!read_data_files(card, find(card, entry, "data_files"), &arrlast(*configs)))
            return false;
    }
    return true;
}

bool card_read(const char *path, CardConfig **configs, Error *error) {
    *configs = NULL;
    size_t length;
    char *text = text_read(path, &length, error);
    if (!text)
        return false;
    const char *extension = strrchr(path, '.');
    if (!extension || strcmp(extension, ".yaml") != 0)
        length = header_length(text);
    Card card = {.path = path, .budget = MOST_COPIED_BYTES, .error = error};
    bool ok = load(&card, text, length);
    if (ok) {
        ok = read_configs(&card, configs);
        yaml_document_delete(&card.document);
    }
    free(text);
    return card.budget < 0 ? input_error(error, "%s: its configs are too large to read", path) : ok;
}

void card_free(CardConfig *configs) {
    for (CardConfig *config = configs; configs && config < configs + arrlen(configs); config++) {
        free(config->name);
        free(config->folder);
        split_patterns_free(config->splits);
        for (int64_t i = 0; i < arrlen(config->settings); i++) {
            free(config->settings[i].key);
            free(config->settings[i].value);
        }
        arrfree(config->settings);
    }
    arrfree(configs);
}
