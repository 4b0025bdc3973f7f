// A dense layer on a tile, by the tensor cores, which take a fraction of the loads. In float64 they round as fma()
// does. In float32 they keep 11 bits of each factor, which is enough only for derivatives.
//
// A warp keeps the sums of some fragments of 16 outputs by 8 columns. With g = lane / 4 and k = lane % 4, a thread
// gives the weights from input k to outputs g and g + 8, and input k of column g. It gets columns 2k and 2k + 1 of
// those outputs.

#if __CUDA_ARCH__ >= 800
namespace fastinv::cuda {

#if defined(__CUDACC_RTC__)
FASTINV_INLINE void multiply_fragment(const double *weights, double input, double *sums) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(weights[0]), "d"(weights[1]), "d"(input));
#else
    FASTINV_ALL(half, 2)
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
        : "d"(weights[half]), "d"(input));
#endif
}

FASTINV_INLINE void multiply_fragment(const float *weights, float input, float *sums) {
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(weights[0])), "r"(__float_as_uint(weights[1])), "r"(__float_as_uint(input)));
}
#endif

template <int In, int Out, int Columns, bool Adds> struct TensorProduct {
    // The weights are in the order of their fragments, as _passes.py lays them out.
    static FASTINV_INLINE void run(const T *weights, const T *inputs, T *outputs) {
        constexpr int height = patch().height, width = patch().width, n_across = Columns / 8 / width;
        const int lane = threadIdx.x % 32, g = lane / 4, k = lane % 4;
#pragma unroll 1
        for (int item = threadIdx.x / 32; item < patch().count(); item += n_warps) {
            const int top = item / n_across * height, left = item % n_across * width * 8;
            T sums[height][width][4];
            const auto each_pair = [&](auto use) {
                FASTINV_ALL(h, height) FASTINV_ALL(w, width) FASTINV_ALL(half, 2) {
                    const int o = 16 * (top + h) + 8 * half + g;
                    use(sums[h][w] + 2 * half, reinterpret_cast<Pair *>(outputs + o * Columns + left + 8 * w) + k,
                        Out % (16 * height) == 0 || o < Out);
                }
            };
            each_pair([](T *own, const Pair *kept, bool exists) {
                const Pair pair = Adds && exists ? *kept : Pair{};
                own[0] = pair.items[0], own[1] = pair.items[1];
            });
#pragma unroll 4
            for (int step = 0; step < n_steps; ++step) {
                const int i = 4 * step + k;
                Pair own[height];
                FASTINV_ALL(h, height)
                own[h] =
                    reinterpret_cast<const Pair *>(weights)[(min(top + h, n_down - 1) * n_steps + step) * 32 + lane];
                FASTINV_ALL(w, width) {
                    const T input = In % 4 == 0 || i < In ? inputs[i * Columns + left + 8 * w + g] : 0;
                    FASTINV_ALL(h, height) multiply_fragment(own[h].items, input, sums[h][w]);
                }
            }
            each_pair([](const T *own, Pair *kept, bool exists) {
                if (exists) *kept = {own[0], own[1]};
            });
        }
    }

  private:
    static constexpr int n_warps = block_size / 32, n_down = (Out + 15) / 16, n_steps = (In + 3) / 4;

    struct alignas(2 * sizeof(T)) Pair {
        T items[2];
    };

    // In fragments.
    struct Patch {
        int height, width;
        constexpr int count() const { return (n_down + height - 1) / height * (Columns / 8 / width); }
        constexpr int cost() const {
            return (count() + n_warps - 1) / n_warps * (height * width + 2 * height + 2 * width);
        }
    };

    static constexpr Patch patch() {
        constexpr int most_fragments = 48 / sizeof(T);
        Patch best{1, 1};
        for (int height = 1; height <= 4; ++height)
            for (int width = 1; width * height <= most_fragments; ++width)
                if (Columns / 8 % width == 0 && Patch{height, width}.cost() < best.cost()) best = {height, width};
        return best;
    }
};

}  // namespace fastinv::cuda
#endif
