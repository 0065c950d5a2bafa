/* Turns samples into packed records, as Hugging Face's script for each task would. */
#pragma once

#include "data/readers/sample.h"
#include "data/record.h"
#include "data/spec.h"

/* One thread's work on a run of samples. Set the first two fields and zero the rest. */
typedef struct {
    const DataSpec *spec;
    Split split;

    /* What it has made. */
    char *records;
    Tally tally;

    /* Scratch, in stb_ds arrays. */
    Token *first, *second;
    Slice context; /* what `second` was made from, so that its questions share the work */
    int32_t *ids, *targets;
    uint8_t *types;
    Offsets *offsets;
    char *text;
} Maker;

/* Samples must outlive the maker. */
void make_records(Maker *maker, const Sample *sample);
void maker_free(Maker *maker);

/* For the tasks' own files. */

typedef struct {
    const Token *tokens;
    int64_t count;
} TokenRun;

void maker_tokenize(const Maker *maker, Slice text, Token **tokens);

/* How many tokens of text fit in `length` beside the special tokens of one text or of a pair. */
int64_t maker_room(const Maker *maker, int64_t length, bool pair);

/* Sets a record's ids and types to `a`, and `b` unless that is NULL, among special tokens. */
void maker_frame(Maker *maker, TokenRun a, const TokenRun *b, Record *record);

void make_windows(Maker *maker, const Sample *sample);
