/* Every key that a config may hold, as data. The rows are in config/keys/, a file for each subject.
 * They drive the parser, --help, the notes on keys without effect, the check on resuming, the check
 * between ranks and the token cache, so none of those keeps a list of its own. */
#pragma once

#include "config/config.h"

typedef enum {
    KEY_SETS,            /* a field of Config; rows with the same field are names of one quantity */
    KEY_IGNORED,         /* has no effect, whatever its value */
    KEY_IGNORED_WHEN_ON, /* has no effect, but needs no note when it is off */
    KEY_REFUSED_WHEN_ON,
} KeyKind;

/* What follows when a key's value changes. All ranks must agree on a key unless it is PER_RANK. */
typedef enum {
    IMPACT_TOKENS = 1, /* It changes the token files, so it is part of the token cache's key. On
                          resuming, the fingerprint of the training data stands for it. */
    IMPACT_BINDING,    /* A checkpoint cannot be resumed with another value. */
    IMPACT_NOTED,      /* It changes the weights. A resumed run may change it, and gets a note. */
    IMPACT_FREE,       /* It leaves the weights alone, so a resumed run may change it silently. */
    IMPACT_PER_RANK,   /* Like FREE, and each rank may have its own value. */
} KeyImpact;

/* The work that reads a key. In any other work, the key gets a note that it has no effect. */
typedef enum {
    USED_IN_TRAINING = 1,
    USED_IN_EVALUATION = 2, /* and in prediction */
    USED_IN_PLAN = 4,
    USED_IN_SWEEP = 8,
    USED_IN_TOKENIZE = 16,
    USED_IN_SEARCH = 32,  /* by the search itself; its runs train and evaluate */
    USED_IN_PREDICT = 64, /* by the command of that name */
} KeyUse;

/* Returns NULL if a key has its effect under this config, and otherwise the reason why not. */
typedef const char *KeyCondition(const Config *config);

typedef enum { VALUE_BOOL, VALUE_INT, VALUE_REAL, VALUE_TEXT, VALUE_ENUM } ValueType;

typedef struct {
    double least, most;
    const char *wanted; /* for messages: "a number from 0 to 1" */
    bool has_unit;      /* a number of bytes, as in "7.25GiB" */
} KeyRange;

/* A list of these ends in a NULL word. If it holds an empty word, messages offer only those before
 * it. */
typedef struct {
    const char *word;
    int value;
} KeyChoice;

enum { CHOICE_NOTHING = -1 }; /* the value of a word that leaves the field to other keys */

typedef struct {
    /* Separated by spaces. A word that ends in '.' is a prefix for the words after it. */
    const char *names;
    KeyKind kind;
    /* For KEY_SETS the help text, or NULL to share that of the row above. Otherwise the reason. */
    const char *text;
    /* For the other kinds, a value that counts as off besides false, 0, "no" and their like. */
    const char *off;

    /* The rest is for KEY_SETS. A number has a range, an enum has choices, and an integer may have
     * both. */
    size_t offset;
    ValueType type;
    const KeyRange *range;
    const KeyChoice *choices;
    char *(*list_words)(void); /* for --help: the words that a text may be, in a new string */
    const char *default_value; /* as a user would write it; NULL leaves the field as it starts */
    bool pair;                 /* a list of two numbers, for this field and the next */
    bool list;                 /* text that may be given as a list, which is joined by commas */
    bool path;                 /* text that may start with "~/", and may differ between machines */
    bool source;               /* a path that may be several, as data/files/source.h has them */
    /* Other names of the field that win over this one within a source, where the Trainer or
     * DeepSpeed lets them. Any other disagreement within a source is an error. */
    const char *yields_to[2];

    KeyImpact impact;
    /* Set if the field's own value is not what counts, but something worked out from it. For a
     * BINDING or NOTED key this names an entry of run/fingerprint.c, and for a TOKENS key it
     * describes something that data/token_cache.c hashes itself. */
    const char *through;

    bool remembered; /* a trained model keeps its value, for `predict` */
    bool reads_text; /* it has no effect on data that is already token ids */
    unsigned uses;   /* a sum of KeyUse */
    KeyCondition *conditions[3];
    TaskFeature
        task_feature; /* what the task must have for the key to have an effect; 0 if nothing */
} ConfigKey;

/* Each subject's rows. The list ends in NULL, and a subject ends in a row without names. */
extern const ConfigKey *const config_key_table[];

/* One name of a row, in full: "optimizer.params.lr". */
typedef struct {
    char name[96];
    const ConfigKey *key;
} KeyName;

/* Every name, in the table's order. The caller frees the result with arrfree. */
KeyName *key_names_list(void);

/* The first name of each field that keys set. The caller frees the result with arrfree. */
KeyName *key_names_of_fields(void);

/* The row for `name`, or NULL. A row that sets nothing also covers all names below its own. */
const ConfigKey *key_names_find(const KeyName *names, const char *name);

/* Whether there are names below `name`. */
bool key_names_have_block(const KeyName *names, const char *name);

/* The known name that `name` was most likely meant to be, or NULL if none is near. The caller
 * frees it. */
char *key_names_nearest(const KeyName *names, const char *name);

/* Whether `name` is `block` or lies below it. */
bool key_name_is_within(const char *name, const char *block);

/* Whether a KEY_SETS row takes true and false. */
bool key_is_switch(const ConfigKey *key);

typedef struct {
    char text[256];
} KeyText;

/* "a, b or c" */
KeyText key_choices_text(const KeyChoice *choices);

/* The value that a KEY_SETS row's field has in `config`. Checkpoints store this text, so its form
 * is part of their format. */
KeyText key_value_text(const ConfigKey *key, const Config *config);
