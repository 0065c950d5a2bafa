#include "model/families.h"

#define FOR_EACH_FAMILY(ROW) \
    ROW(FAMILY_BERT)         \
    ROW(FAMILY_DISTILBERT)   \
    ROW(FAMILY_ROBERTA)      \
    ROW(FAMILY_XLM_ROBERTA)  \
    ROW(FAMILY_CAMEMBERT)    \
    ROW(FAMILY_MPNET)        \
    ROW(FAMILY_ELECTRA)      \
    ROW(FAMILY_MODERNBERT)   \
    ROW(FAMILY_DEBERTA_V2)   \
    ROW(FAMILY_T5)           \
    ROW(FAMILY_MT5)

#define DECLARE(family) extern const Family family;
FOR_EACH_FAMILY(DECLARE)

#define ADDRESS(family) &(family),
const Family *const FAMILIES[] = {FOR_EACH_FAMILY(ADDRESS)};
const int FAMILY_COUNT = COUNT_OF(FAMILIES);
