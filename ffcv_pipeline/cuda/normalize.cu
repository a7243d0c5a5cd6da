// Normalises uint8 pixels by looking each one up in its channel's table of 256 results.
//
// The tables are the CPU's, so the results are too, bit for bit. Values are only moved, never computed, so one type
// serves for float16 and bfloat16, and no header is needed.
//
// normalization.py guarantees that `pixels` and `results` are `count` elements without gaps, in the same order, and
// that `results` is aligned as torch aligns new memory. `pixels` may start anywhere.

const int PER_THREAD = 8;

template <typename T>
struct alignas(sizeof(T) * PER_THREAD) Vector {
    T at[PER_THREAD];
};

template <typename T>
__device__ void look_up(const unsigned char* __restrict__ pixels, T* __restrict__ results, const T* __restrict__ tables,
                        long long count, int channels, long long run) {
    const long long first = ((long long)blockIdx.x * blockDim.x + threadIdx.x) * PER_THREAD;
    if (first + PER_THREAD > count) {
#pragma unroll 1
        for (long long i = first; i < count; i++) results[i] = tables[i / run % channels * 256 + pixels[i]];
        return;
    }

    Vector<unsigned char> in;
    if ((unsigned long long)pixels % PER_THREAD == 0) {
        in = *(const Vector<unsigned char>*)(pixels + first);
    } else {
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++) in.at[i] = pixels[first + i];
    }

    Vector<T> out;
    int channel = first / run % channels;
    long long left_in_run = run - first % run;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        out.at[i] = tables[channel * 256 + in.at[i]];
        if (--left_in_run == 0) {
            left_in_run = run;
            channel = channel + 1 == channels ? 0 : channel + 1;
        }
    }
    *(Vector<T>*)(results + first) = out;
}

// `run` elements in a row share a channel: 1 for channels-last, height x width for contiguous planes.
// Every parameter has 64 bits, because that is how CuPy passes a Python int.
extern "C" __global__ void normalize_pixels(const unsigned char* pixels, void* results, const void* tables,
                                            long long result_size, long long count, long long channels, long long run) {
    if (result_size == 2) {
        look_up(pixels, (unsigned short*)results, (const unsigned short*)tables, count, channels, run);
    } else {
        look_up(pixels, (unsigned int*)results, (const unsigned int*)tables, count, channels, run);
    }
}
