/* The model card of a finished run: Markdown, with the front matter that the Hugging Face hub
 * reads. A card is meant to be published, so it names files without their folders. */
#pragma once

#include "run/run.h"

/* `settings` is the run's resolved config. The caller checks the stream. */
void model_card_put(const Run *run, const Json *settings, FILE *stream);
