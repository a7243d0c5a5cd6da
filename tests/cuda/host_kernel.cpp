// Runs the kernel on the host, one CUDA thread after another.
#include <cstring>
#include <utility>

#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;

#include "normalize.cu"

// The compiler reports here any access that is misaligned for its type, which on a GPU would be a fault.
static int faults;
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { faults++; }

template <typename T>
static T parameter(const long long* argument) {
    static_assert(sizeof(T) == 8, "CuPy passes a Python int as 64 bits");
    T value;
    std::memcpy(&value, argument, 8);
    return value;
}

template <typename... T, std::size_t... I>
static void call(void (*kernel)(T...), const long long* arguments, std::index_sequence<I...>) {
    kernel(parameter<T>(arguments + I)...);
}

template <typename... T>
static int run_grid(void (*kernel)(T...), int blocks, int threads, const long long* arguments, int count) {
    if (count != sizeof...(T)) return -1;
    faults = 0;
    blockDim.x = threads;
    // Backwards, so that a thread which writes past its share spoils finished results.
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (threadIdx.x = threads; threadIdx.x--;) call(kernel, arguments, std::index_sequence_for<T...>());
    }
    return faults;
}

extern "C" int launch(int blocks, int threads, const long long* arguments, int count) {
    return run_grid(normalize_pixels, blocks, threads, arguments, count);
}
