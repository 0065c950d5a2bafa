/* How the families differ: in what Hugging Face calls their tensors, and in a few details of their
 * heads. The code of each layer is the same for all. */
#pragma once

#include "model/architecture.h"

typedef struct {
    const char *stack; /* before the layer's number */
    const char *query, *key, *value, *projection, *attention_norm;
    const char *up, *down, *output_norm;
    bool drops_projection;
} LayerTraits;

typedef struct {
    const char *dense, *out;
    ActivationKind activation;
    bool drops_input;
} ClassHeadTraits;

typedef struct {
    const char *dense, *norm, *bias;
    bool always_gelu; /* whatever the layers use */
} MaskedHeadTraits;

typedef struct {
    const char *name;       /* `model_type` */
    const char *class_stem; /* "Bert", as in BertForMaskedLM */
    const char *body;       /* before the name of each tensor that is not a head's */
    const char *words;      /* the word table */
    const char *output;     /* the table that makes logits, in files that hold it apart */
    const LayerTraits *layer;
    ClassHeadTraits class_head;
    MaskedHeadTraits masked_head;
} FamilyTraits;

const FamilyTraits *family_traits(Family family);
