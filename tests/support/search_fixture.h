/* Greedy and beam search on any device, over a language that the test makes up on the host. */
#pragma once

#include "backend/backend.h"

enum { MOST_SEARCHED_SOURCES = 8, MOST_SEARCHED_TOKENS = 48 };

typedef struct {
    int32_t vocabulary, sources;
    /* Writes the logits of the token after `history`, which begins with the start token. */
    void (*logits)(void *context, int32_t source, TokenList history, float *logits);
    void *context;
} Language;

typedef struct {
    int32_t ids[MOST_SEARCHED_SOURCES][MOST_SEARCHED_TOKENS];
    int32_t lengths[MOST_SEARCHED_SOURCES];
    float scores[MOST_SEARCHED_SOURCES];
    bool finite;
} SearchOutputs;

/* Sources that are done stay in the batch for up to two more steps. */
SearchOutputs search_language(Device *device, Language language, SearchOptions options);

#define TOKENS(...) ((TokenList){(int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__}))})
