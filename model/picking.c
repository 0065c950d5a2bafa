#include "model/picking.h"

Pick pick_from(const Pass *pass, RowKind kind, DType type, int64_t width, const void *all) {
    Pick pick = {kind == ROWS_PICKED, type, width, (void *)all, (void *)all};
    if (pick.picks)
        pick.picked = arena_matrix(pass->arena, type, pass_rows(pass, kind), width);
    return pick;
}

Pick pick_into(const Pass *pass, RowKind kind, DType type, int64_t width, void *picked) {
    Pick pick = {kind == ROWS_PICKED, type, width, picked, picked};
    if (pick.picks)
        pick.all = arena_matrix(pass->arena, type, pass->batch->source.rows, width);
    return pick;
}

void pick_forward(const Pass *pass, const Pick *pick) {
    if (pick->picks)
        gather_rows(pass, pick->type, pass_rows(pass, ROWS_PICKED), pick->width, pick->all,
                    pass->batch->picked.rows, pick->picked);
}

void pick_backward(const Pass *pass, const Pick *pick) {
    if (pick->picks)
        gather_rows(pass, pick->type, pass->batch->source.rows, pick->width, pick->picked,
                    pass->batch->picked.places, pick->all);
}
