/* The windows of a convolution over packed sequences. It runs once in a pass, so it is plain: a
 * block takes one position of one sequence. */
#include "backend/cuda/elements.cuh"

enum { THREADS = 256 };

struct Place {
    int64_t row, begin, end; /* the block's row, and its sequence's */
};

DEVICE_FN Place place_of_block(const Unfold &op) {
    const int sequence = blockIdx.x / op.longest, begin = op.offsets[sequence];
    return {begin + blockIdx.x % op.longest, begin, op.offsets[sequence + 1]};
}

template <typename T> static __global__ void __launch_bounds__(THREADS) unfold_kernel(Unfold op) {
    const Place place = place_of_block(op);
    const int columns = (int)op.width * op.taps;
    for (int at = threadIdx.x; at < columns && place.row < place.end; at += THREADS) {
        const int64_t from = place.row + at % op.taps - op.taps / 2;
        const bool real = from >= place.begin && from < place.end;
        ((T *)op.y)[place.row * columns + at] =
            real ? ((const T *)op.x)[from * op.width + at / op.taps] : from_float<T>(0);
    }
}

template <typename T>
static __global__ void __launch_bounds__(THREADS) fold_kernel(UnfoldBackward op) {
    const Unfold &f = op.forward;
    const Place place = place_of_block(f);
    for (int64_t j = threadIdx.x; j < f.width && place.row < place.end; j += THREADS) {
        T &dx = ((T *)op.dx)[place.row * f.width + j];
        float sum = to_float(dx);
        for (int tap = 0; tap < f.taps; tap++) {
            const int64_t reader = place.row + f.taps / 2 - tap;
            if (reader >= place.begin && reader < place.end)
                sum += to_float(((const T *)op.dy)[(reader * f.width + j) * f.taps + tap]);
        }
        dx = from_float<T>(sum);
    }
}

void cuda_unfold(Device *device, const Unfold *op) {
    if (op->rows == 0)
        return;
    const unsigned blocks = (unsigned)op->sequences * op->longest;
    WITH_TYPE(op->type, T, unfold_kernel<T><<<blocks, THREADS, 0, compute_stream(device)>>>(*op));
    CUDA_CHECK_LAUNCH();
}

void cuda_unfold_backward(Device *device, const UnfoldBackward *op) {
    const Unfold *f = &op->forward;
    if (f->rows == 0)
        return;
    const unsigned blocks = (unsigned)f->sequences * f->longest;
    WITH_TYPE(f->type, T, fold_kernel<T><<<blocks, THREADS, 0, compute_stream(device)>>>(*op));
    CUDA_CHECK_LAUNCH();
}
