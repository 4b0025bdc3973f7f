#include "dense.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

template <size_t N> struct Count { static constexpr size_t value = N; };

// Calls body(Count<count>), for a count from 1 to Most.
template <size_t Most, class Body> FASTINV_INLINE void with_count(size_t count, Body body) {
    if constexpr (Most == 1) body(Count<1>{});
    else if (count >= Most) body(Count<Most>{});
    else with_count<Most - 1>(count, body);
}

// Calls finish(s, v, sum over k of scalars[k][s] * vectors[v][k]).
template <size_t Scalars, size_t Vectors, class T, class Finish>
__attribute__((noinline)) void multiply_block(size_t depth, const T *scalars, const Vec<T> *vectors, size_t stride, Finish finish) {
    Vec<T> sums[Scalars][Vectors] = {};
    if (depth == 0) __builtin_unreachable();
#pragma GCC unroll 2
    for (size_t k = 0; k < depth; ++k, ++vectors, scalars += lanes<T>) {
        Vec<T> loaded[Vectors];
#pragma GCC unroll 8
        for (size_t v = 0; v < Vectors; ++v) loaded[v] = vectors[v * stride];
#pragma GCC unroll 8
        for (size_t s = 0; s < Scalars; ++s) {
            const Vec<T> factor = splat(scalars[s]);
#pragma GCC unroll 8
            for (size_t v = 0; v < Vectors; ++v) sums[s][v] = fma(factor, loaded[v], sums[s][v]);
        }
    }
#pragma GCC unroll 8
    for (size_t s = 0; s < Scalars; ++s)
#pragma GCC unroll 8
        for (size_t v = 0; v < Vectors; ++v) finish(s, v, sums[s][v]);
}

template <size_t MostScalars, size_t MostVectors, class T, class Finish>
FASTINV_INLINE void multiply(size_t n_scalars, size_t n_vectors, size_t depth, const T *scalars, const Vec<T> *vectors,
                             size_t stride, Finish finish) {
    with_count<MostScalars>(n_scalars, [&](auto s) {
        with_count<MostVectors>(n_vectors, [&](auto v) {
            multiply_block<decltype(s)::value, decltype(v)::value>(depth, scalars, vectors, stride, finish);
        });
    });
}

template <class V> const Element<V> *scalars_of(const V *vectors) { return reinterpret_cast<const Element<V> *>(vectors); }

// Takes a remainder of block + 1 as two middling blocks: a block of one vector is bound by loads.
template <class T> size_t next_vectors(size_t left) { return left == 4 && block_vectors<T> == 3 ? 2 : min(left, block_vectors<T>); }

}  // namespace

template <class T>
Dense<T>::Dense(size_t n_out, size_t n_in, const double *weights, size_t out_step, size_t in_step, const double *bias)
    : n_out(n_out), n_in(n_in), panels_(ceil_div(n_out, lanes<T>) * n_in), bias_(ceil_div(n_out, lanes<T>)) {
    for (size_t first = 0; first < n_out; first += lanes<T>) {
        const size_t count = min(lanes<T>, n_out - first);
        Vec<T> *const panel = &panels_[first / lanes<T> * n_in];
        if (in_step == 1 && count == lanes<T>) load_column<T>(weights + first * out_step, count, n_in, panel);
        else
            for (size_t i = 0; i < n_in; ++i)
                for (size_t o = 0; o < count; ++o) panel[i][o] = T(weights[(first + o) * out_step + i * in_step]);
        for (size_t o = 0; bias && o < count; ++o) bias_[first / lanes<T>][o] = T(bias[first + o]);
    }
}

template <class T> void Dense<T>::apply(Columns<T> in, size_t n_rows, Columns<T> out, bool with_bias) const {
    static constexpr T no_bias[block_scalars<T>] = {};
    if (with_bias && n_rows * 4 <= lanes<T> && n_in >= 16) return apply_to_few(in[0], n_rows, out[0]);
    const size_t n_columns = ceil_div(n_rows, lanes<T>);
    for (size_t o = 0; o < n_out; o += block_scalars<T>) {
        const T *const weights = scalars_of(&panels_[o / lanes<T> * n_in]) + o % lanes<T>;
        const T *const bias = with_bias ? scalars_of(bias_.begin()) + o : no_bias;
        for (size_t c = 0, count; c < n_columns; c += count) {
            count = next_vectors<T>(n_columns - c);
            multiply<block_scalars<T>, block_vectors<T>>(
                n_out - o, count, n_in, weights, in[c], in.stride,
                [bias, first = out[c] + o, stride = out.stride](size_t s, size_t v, Vec<T> sum) { first[v * stride + s] = sum + bias[s]; });
        }
    }
}

template <class T> void Dense<T>::apply_to_few(const Vec<T> *in, size_t n_rows, Vec<T> *out) const {
    constexpr size_t most_panels = 4;
    for (size_t panel = 0; panel < bias_.size(); panel += most_panels) {
        const size_t first = panel * lanes<T>, count = min(most_panels * lanes<T>, n_out - first);
        for (size_t row = 0; row < n_rows; ++row) {
            Vec<T> sums[most_panels];
            multiply<1, most_panels>(1, bias_.size() - panel, n_in, scalars_of(in) + row, &panels_[panel * n_in], n_in,
                                     [&sums, bias = &bias_[panel]](size_t, size_t v, Vec<T> sum) { sums[v] = sum + bias[v]; });
            for (size_t o = 0; o < count; ++o) {
                if (row == 0) out[first + o] = splat(scalars_of(sums)[o]);
                else out[first + o][row] = scalars_of(sums)[o];
            }
        }
    }
}

template <class T> void Dense<T>::apply_to_rows(Columns<T> in, size_t n_rows, T *rows) const {
    constexpr size_t full = lanes<T>;
    const size_t width = n_out, whole_panels = width / full;
    for (size_t panel = 0, count; panel < bias_.size(); panel += count) {
        count = panel < whole_panels ? next_vectors<T>(whole_panels - panel) : 1;
        const Vec<T> *const weights = &panels_[panel * n_in], *const bias = &bias_[panel];
        for (size_t row = 0; row < n_rows; row += block_scalars<T>) {
            const T *const values = scalars_of(in[row / full]) + row % full;
            T *const first = rows + row * width + panel * full;
            if (panel < whole_panels)
                multiply<block_scalars<T>, block_vectors<T>>(
                    n_rows - row, count, n_in, values, weights, n_in,
                    [=](size_t s, size_t v, Vec<T> sum) { store_lanes(first + s * width + v * full, sum + bias[v], full); });
            else
                multiply<block_scalars<T>, 1>(n_rows - row, 1, n_in, values, weights, n_in, [=](size_t s, size_t, Vec<T> sum) {
                    store_lanes(first + s * width, sum + *bias, width % full);
                });
        }
    }
}

template class Dense<float>;
template class Dense<double>;

}  // namespace fastinv::FASTINV_ISA
