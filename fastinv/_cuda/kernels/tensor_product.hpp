// A dense layer on a tile in float64, by the tensor cores. They round as fma() does, and take a fraction of the loads.
//
// A warp keeps the sums of some fragments of 16 outputs by 8 columns. With g = lane / 4 and k = lane % 4, a thread
// gives the weights from input k to outputs g and g + 8, and input k of column g. It gets columns 2k and 2k + 1 of
// those outputs.

#if __CUDA_ARCH__ >= 800
namespace fastinv::cuda {

#if defined(__CUDACC_RTC__)
FASTINV_INLINE void multiply_fragment(const double *weights, double input, double *sums) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(weights[0]), "d"(weights[1]), "d"(input));
#else
    FASTINV_ALL(half, 2)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
        : "d"(weights[half]), "d"(input));
#endif
}
#endif

template <int In, int Out, int Columns, bool Adds> struct TensorProduct {
    template <class Double>
    static FASTINV_INLINE void run(const Double *weights, const Double *inputs, Double *outputs) {
        constexpr int height = patch().height, width = patch().width, n_across = Columns / 8 / width;
        const int g = threadIdx.x % 32 / 4, k = threadIdx.x % 4;
#pragma unroll 1
        for (int item = threadIdx.x / 32; item < patch().count(); item += n_warps) {
            const int first = item / n_across * height * 16 + g, left = item % n_across * width * 8;
            Double sums[height][width][4];
            const auto each_pair = [&](auto use) {
                FASTINV_ALL(h, height) FASTINV_ALL(w, width) FASTINV_ALL(half, 2) {
                    const int o = first + 16 * h + 8 * half;
                    use(sums[h][w] + 2 * half, reinterpret_cast<Pack *>(outputs + o * Columns + left + 8 * w)[k],
                        Out % (16 * height) == 0 || o < Out);
                }
            };
            each_pair([](Double *own, const Pack &kept, bool exists) {
                const Pack pair = Adds && exists ? kept : Pack{};
                own[0] = pair.items[0], own[1] = pair.items[1];
            });
#pragma unroll 4
            for (int step = 0; step < (In + 3) / 4; ++step) {
                const int i = 4 * step + k;
                const bool exists = In % 4 == 0 || i < In;
                Double own[height][2];
                FASTINV_ALL(h, height)
                FASTINV_ALL(half, 2)
                own[h][half] = exists ? weights[i * padded + min(first + 16 * h + 8 * half, Out - 1)] : 0;
                FASTINV_ALL(w, width) {
                    const Double input = exists ? inputs[i * Columns + left + 8 * w + g] : 0;
                    FASTINV_ALL(h, height) multiply_fragment(own[h], input, sums[h][w]);
                }
            }
            each_pair([](const Double *own, Pack &kept, bool exists) {
                if (exists) kept = {own[0], own[1]};
            });
        }
    }

  private:
    static constexpr int n_warps = block_size / 32, padded = (Out + 1) / 2 * 2;

    // In fragments.
    struct Patch {
        int height, width;
        constexpr int count() const { return (Out + 16 * height - 1) / (16 * height) * (Columns / 8 / width); }
        constexpr int cost() const { return (count() + n_warps - 1) / n_warps * (height * width + 2 * height + width); }
    };

    static constexpr Patch patch() {
        constexpr int most_fragments = 6;
        Patch best{1, 1};
        for (int height = 1; height <= 2; ++height)
            for (int width = 1; width * height <= most_fragments; ++width)
                if (Columns / 8 % width == 0 && Patch{height, width}.cost() < best.cost()) best = {height, width};
        return best;
    }
};

}  // namespace fastinv::cuda
#endif
