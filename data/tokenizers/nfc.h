/* Unicode's normal form C, with the offsets that Hugging Face's normalizer gives. */
#pragma once

#include "data/tokenizers/encoder.h"

/* Normalizes the encoder's text in place. It uses the encoder's scratch memory. */
void nfc_apply(TextEncoder *encoder);
