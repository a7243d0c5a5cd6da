// From the planes of jpeg.cu, which comes before this file, to RGB images with the same bits as kernels/resize/bands.py.
//
// kernels/resize/filters.py explains the filters, and guarantees that their taps stay inside the planes. Values carry one
// more bit of fraction than FRACTION after the first filter, and FRACTION after the second.

// One output's share of a Filter: its first source pixel, and its shares.
struct Taps {
    int first, steps;
    const short *shares;

    __device__ Taps(const u8 *bytes, const Filter &filter, int output)
        : first(((const int *)(bytes + filter.first))[output]),
          steps(filter.steps),
          shares((const short *)(bytes + filter.shares) + output * filter.steps) {}
};

// Filters four neighbouring bytes of a plane down its rows, which are `words` long, to four 16-bit values.
__device__ inline Bytes8 filter_down(const u32 *column, int words, const Taps &taps) {
    const u32 *source = column + taps.first * words;
    int previous[4], total[4];
    u32 word = *source;
    for (int i = 0; i < 4; i++) previous[i] = word >> 8 * i & 255, total[i] = previous[i] << (FRACTION + 1);
#pragma unroll 1
    for (int step = 0; step < taps.steps; step++) {
        word = *(source += words);
        const int share = taps.shares[step];
        for (int i = 0; i < 4; i++) {
            const int value = word >> 8 * i & 255;
            total[i] += ((value - previous[i]) * share + 128) >> 8;
            previous[i] = value;
        }
    }
    return {{__byte_perm(total[0], total[1], 0x5410), __byte_perm(total[2], total[3], 0x5410)}};  // The lower halves.
}

// With half a level added, so that cutting the fraction off rounds.
__device__ inline int luma_across(const short *line, const Taps &taps) {
    const short *at = line + taps.first;
    int total = (at[0] >> 1) + (1 << (FRACTION - 1));
#pragma unroll 1
    for (int step = 0; step < taps.steps; step++, at++) total += multiply_q15(at[1] - at[0], taps.shares[step]);
    return total;
}

// Centred on zero.
__device__ inline void chroma_across(const short *line, const Taps &taps, int &cb, int &cr) {
    const short *at = line + 2 * taps.first;
    cb = (at[0] >> 1) - (128 << FRACTION), cr = (at[1] >> 1) - (128 << FRACTION);
#pragma unroll 1
    for (int step = 0; step < taps.steps; step++, at += 2) {
        cb += multiply_q15(at[2] - at[0], taps.shares[step]);
        cr += multiply_q15(at[3] - at[1], taps.shares[step]);
    }
}

// One block of threads makes a band of output rows, and one row of the grid one image. Shared memory holds a line of
// luma and a line of chroma for each row of the band; decoding.py sizes it for the widest job.
extern "C" __global__ void __launch_bounds__(RESIZE_THREADS)
resize_bands(const Job *jobs, const u8 *block, const u8 *planes, u8 *images, long long image_height,
             long long image_width, long long band_rows) {
    extern __shared__ Bytes8 lines[];
    const Job job = jobs[blockIdx.y];
    if (!job.rows) return;
    const int height = image_height, width = image_width, band = band_rows;  // Arguments arrive in 64 bits.
    const int top = blockIdx.x * band, rows = height - top < band ? height - top : band;
    const int words = MCU_SIZE / 4 * job.columns;
    const u8 *bytes = block + job.start;
    const u32 *luma = (const u32 *)(planes + (u64)job.first_mcu * MCU_BYTES);

    for (int i = threadIdx.x; i < 2 * rows * words; i += RESIZE_THREADS) {
        const int line = i / words, is_chroma = line & 1;
        const Filter down = is_chroma ? job.chroma_down : job.down;
        const u32 *plane = luma + is_chroma * MCU_SIZE * job.rows * words;
        lines[i] = filter_down(plane + (i - line * words), words, Taps(bytes, down, top + line / 2));
    }
    __syncthreads();

    for (int i = threadIdx.x; i < rows * width; i += RESIZE_THREADS) {
        const int y = i / width, x = i - y * width;
        const Bytes8 *luma_line = lines + 2 * y * words;
        const int grey = luma_across((const short *)luma_line, Taps(bytes, job.across, x));
        int cb, cr;
        chroma_across((const short *)(luma_line + words), Taps(bytes, job.chroma_across, x), cb, cr);
        u8 *pixel = images + (((u64)blockIdx.y * height + top + y) * width + (job.mirror ? width - 1 - x : x)) * 3;
        pixel[0] = to_level(grey + cr + multiply_q15(cr, RED_CR));
        pixel[1] = to_level(grey - multiply_q15(cb, GREEN_CB) - multiply_q15(cr, GREEN_CR));
        pixel[2] = to_level(grey + cb + multiply_q15(cb, BLUE_CB));
    }
}

// Moves the images that the CPU decoded from the block to their places. One row of the grid has one image, which may
// start at any byte.
extern "C" __global__ void __launch_bounds__(RESIZE_THREADS)
place_images(const Job *jobs, const u8 *__restrict__ block, u8 *__restrict__ images, long long image_bytes) {
    const Job &job = jobs[blockIdx.y];
    if (job.rows) return;
    const u8 *source = block + job.start;
    u8 *target = images + blockIdx.y * image_bytes;
    const long long threads = (long long)gridDim.x * RESIZE_THREADS;
    for (long long i = (long long)blockIdx.x * RESIZE_THREADS + threadIdx.x; i < image_bytes; i += threads) {
        target[i] = source[i];
    }
}
