// A tile: the features of a block's rows in shared memory, with the rows side by side. A dense layer on it is a product
// of matrices, which loads each weight once for all the rows.

#include "tensor_product.hpp"

namespace fastinv::cuda {

FASTINV_INLINE void *tile_memory() {
    extern __shared__ Pack tile[];
    return tile;
}

// Of the row that this thread works on in a pass.
FASTINV_INLINE Strided tile_at(int offset) {
    return {static_cast<T *>(tile_memory()) + offset * tile_rows + threadIdx.x % tile_rows, tile_rows};
}

// Each thread keeps the sums of a patch of outputs by columns in registers. Their order is that of `Dense`.
template <int In, int Out, int G> struct TileProduct {
    // With the weights in fragments too, the tensor cores make it where there are any.
    template <bool Adds>
    static FASTINV_INLINE void forward(const T *weights, const T *fragments, Strided from, Strided to) {
#if __CUDA_ARCH__ >= 800
        if constexpr (const int own = threadIdx.x % tile_rows; columns % 8 == 0)
            return TensorProduct<In, Out, columns, Adds>::run(fragments, from.data - own, to.data - own);
#endif
        forward<Adds>(weights, from, to);
    }

    template <bool Adds> static FASTINV_INLINE void forward(const T *weights, Strided from, Strided to) {
        constexpr int height = patch().height, width = patch().width, across = columns / width;
        struct alignas(width * sizeof(T)) Line {
            T items[width];
        };
        const Line *const inputs = reinterpret_cast<const Line *>(from.data - threadIdx.x % tile_rows);
        Line *const outputs = reinterpret_cast<Line *>(to.data - threadIdx.x % tile_rows);
#pragma unroll 1
        for (int item = threadIdx.x; item < patch().count(); item += block_size) {
            const int column = item % across, first = item / across * height;
            Line sums[height] = {};
            FASTINV_ALL(o, height) if (Adds && first + o < Out) sums[o] = outputs[(first + o) * across + column];
#pragma unroll 4
            for (int i = 0; i < In; ++i) {
                const Line line = inputs[i * across + column];
                FASTINV_ALL(p, height / pack_size) {
                    const int place = min(first / pack_size + p, packs - 1);
                    const Pack pack = reinterpret_cast<const Pack *>(weights)[i * packs + place];
                    FASTINV_ALL(k, pack_size) FASTINV_ALL(c, width) {
                        T &sum = sums[p * pack_size + k].items[c];
                        sum = fma(pack.items[k], line.items[c], sum);
                    }
                }
            }
            FASTINV_ALL(o, height) if (first + o < Out) outputs[(first + o) * across + column] = sums[o];
        }
    }

  private:
    static constexpr int columns = G * tile_rows, packs = (Out + pack_size - 1) / pack_size;

    struct Patch {
        int height, width;
        constexpr int count() const { return (Out + height - 1) / height * (columns / width); }
        // A large patch loads less for each product, and a small one leaves fewer threads idle. Weights are the cheaper
        // load, since neighbouring threads read the same ones.
        constexpr int cost() const {
            return (count() + block_size - 1) / block_size * (height * width + 2 * height + 4 * width);
        }
    };

    static constexpr Patch patch() {
        Patch best{pack_size, 1};
        for (int height = pack_size; height <= 8; height *= 2)
            for (int width = 1; width <= pack_size; width *= 2)
                if (Patch{height, width}.cost() < best.cost()) best = {height, width};
        return best;
    }
};

}  // namespace fastinv::cuda
