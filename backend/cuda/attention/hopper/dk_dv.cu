/* The second half of attention's backward pass on Hopper: dk and dv. */
#include "backend/cuda/attention/hopper/keys.cuh"

namespace hopper {

template <typename S>
struct DkDvShared : Pipeline<S, KeyRows<S>, S::HEAD == SIDE ? 2 : 1, QueryRows<S, QUERY_TENSORS>,
                             S::HEAD == SIDE ? 6 : 4> {};

template <typename P> DEVICE_FN void dk_dv_tile(Group<P> &group, const Params &op) {
    KeyTile<P> tile(group, op);
    const auto compute = [&](const typename P::Stage &stage) {
        Sums scores[1], dscores[1];
        Fragments weights, rounded;
        tile.find_scores(scores[0], dscores[0], stage);
        tile.through_softmax(scores, dscores, stage.rows, weights, rounded);
        tile.start_adding(weights, rounded, stage);
    };
    group.stream(compute, tile.dk, tile.dv);
    tile.store();
}

template <typename S> DEVICE_FN void run_block(DkDvShared<S> &shared, const Params &op) {
    run_pipeline(shared, op, [&](auto &group) { dk_dv_tile(group, op); });
}

} // namespace hopper

void attention_hopper_dk_dv(Device *device, const Backward *op) {
    using namespace hopper;
    if (op->forward.head_size == 64)
        launch<DkDvShared, 64, 3>(device, *op);
    else
        launch<DkDvShared, 128, 2>(device, *op);
}
