#include "stencil.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

constexpr size_t most_outputs = vector_bytes == 64 ? 8 : 4;

constexpr size_t places_for(size_t outputs) { return min<size_t>(8, 3 * most_outputs / outputs); }

template <class V> FASTINV_INLINE V &at(V *column, int32_t bytes) {
    return *reinterpret_cast<V *>(reinterpret_cast<char *>(column) + bytes);
}

template <size_t Outputs, class T>
__attribute__((noinline, flatten)) void add_to_column(const Stencil<T> stencil, Vec<T> *in, Vec<T> *out) {
    constexpr size_t Places = places_for(Outputs);
    const auto each = [](const auto &body) {
#pragma GCC unroll 8
        for (size_t p = 0; p < Places; ++p)
#pragma GCC unroll 8
            for (size_t o = 0; o < Outputs; ++o) body(o, p);
    };
    const int32_t *writes = stencil.writes;
    for (size_t place = 0; place < stencil.n_places; place += Places) {
        const T *weights = stencil.weights;
        for (size_t first = 0; first < stencil.n_out; first += Outputs, writes += Outputs * Places) {
            const int32_t *reads = stencil.reads + place * stencil.n_in;
            Vec<T> sums[Outputs][Places];
            each([&](size_t o, size_t p) { sums[o][p] = splat(weights[o]) * at(in, reads[p]); });
            for (size_t i = 1; i < stencil.n_in; ++i) {
                weights += Outputs;
                reads += Places;
                each([&](size_t o, size_t p) { sums[o][p] = fma(splat(weights[o]), at(in, reads[p]), sums[o][p]); });
            }
            weights += Outputs;
            each([&](size_t o, size_t p) { at(out, writes[o * Places + p]) += sums[o][p]; });
        }
    }
}

}  // namespace

StencilBlock::StencilBlock(size_t n_out) : outputs(most_outputs) {
    // A narrower block loads more for each product, so it must spare a quarter of the work.
    while (outputs > 1 && 4 * n_out < 3 * ceil_div(n_out, outputs) * outputs) outputs /= 2;
    places = places_for(outputs);
}

template <class T>
Array<T> Stencil<T>::pack_weights(size_t n_out, size_t n_in, const double *weights, size_t out_step, size_t in_step) {
    const size_t outputs = StencilBlock(n_out).outputs;
    Array<T> packed(ceil_div(n_out, outputs) * outputs * n_in);
    for (size_t o = 0; o < n_out; ++o)
        for (size_t i = 0; i < n_in; ++i)
            packed[(o / outputs * n_in + i) * outputs + o % outputs] = T(weights[o * out_step + i * in_step]);
    return packed;
}

template <class T>
Array<int32_t> Stencil<T>::pack_positions(const int32_t *positions, size_t n_places, size_t width, size_t padded,
                                          size_t group) {
    Array<int32_t> packed(ceil_div(n_places, group) * group * padded);
    int32_t *next = packed.begin();
    for (size_t first = 0; first < n_places; first += group)
        for (size_t i = 0; i < padded; ++i)
            for (size_t p = first; p < first + group; ++p)
                *next++ = (p < n_places && i < width ? positions[p * width + i] : -1) * int32_t(vector_bytes);
    return packed;
}

template <class T> void Stencil<T>::add(Columns<T> in, size_t n_columns, Columns<T> out) const {
    if (sparse) return sparse->add(in, n_columns, out);
    const size_t outputs = StencilBlock(n_out).outputs;
    const auto kernel = outputs == 1   ? add_to_column<1, T>
                        : outputs == 2 ? add_to_column<2, T>
                        : outputs == 4 ? add_to_column<4, T>
                                       : add_to_column<most_outputs, T>;
    for (size_t c = 0; c < n_columns; ++c) {
        in[c][-1] = out[c][-1] = Vec<T>{};
        kernel(*this, in[c], out[c]);
    }
}

template struct Stencil<float>;
template struct Stencil<double>;

}  // namespace fastinv::FASTINV_ISA
