// A graph's operations on one row. Arguments are pointers into a thread's own memory, or `Strided` in a tile and in
// a staged kernel. In a tile, several threads each take a part of a row's features.
//
// Derivatives hold G directions side by side for each feature. A rule for them adds to `to` if `Adds`, and else sets
// it.

#include "../../_native/graph/functions.hpp"
#include "../../_native/graph/operations/maximum.hpp"
#include "../../_native/graph/operations/product.hpp"
#include "columns.hpp"

// A network with few features is unrolled, which keeps them in registers.
#define FASTINV_PRAGMA(text) _Pragma(#text)
#define FASTINV_EACH(i, count) FASTINV_PRAGMA(unroll(is_unrolled ? count : 4)) for (int i = 0; i < count; ++i)
// A task's long loops gain nothing from being unrolled whole, and the compiler would take long over it.
#define FASTINV_LOOP(i, count) FASTINV_PRAGMA(unroll(count <= 4 ? count : 2)) for (int i = 0; i < count; ++i)
// A task's loops over its inputs and its outputs. Unrolled whole, they let a small task stay in registers.
#define FASTINV_OWN(i) FASTINV_PRAGMA(unroll(Own <= 16 ? Own : 4)) for (int i = 0; i < Own; ++i)
#define FASTINV_OUTPUTS(o) FASTINV_PRAGMA(unroll((M) * Own <= 160 ? M : 4)) for (int o = 0; o < M; ++o)
// This thread's part of a loop over the features in a `V`.
#define FASTINV_PART(V, i, count) \
    FASTINV_PRAGMA(unroll(is_unrolled ? count : 4)) for (int i = part_of<V>(); i < count; i += n_parts<V>)
#define FASTINV_ALL(i, count) FASTINV_PRAGMA(unroll) for (int i = 0; i < count; ++i)

namespace fastinv::cuda {

// One row's features, in an array that holds each feature of all rows together.
struct Strided {
    T *data;
    long stride;
    FASTINV_INLINE T &operator[](int i) const { return data[i * stride]; }
    FASTINV_INLINE Strided operator+(int i) const { return {data + i * stride, stride}; }
};

template <class V> constexpr int n_parts = is_tiled && is_same<V, Strided> ? block_size / tile_rows : 1;
template <class V> FASTINV_INLINE int part_of() { return n_parts<V> > 1 ? threadIdx.x / tile_rows : 0; }

// The widest load. All threads read the same weights, so loads and not multiplications limit a dense layer.
constexpr int pack_size = 16 / sizeof(T);
struct alignas(16) Pack {
    T items[pack_size];
};

template <int Kind, class List> struct KindAt;
template <class First, class... Rest> struct KindAt<0, ActivationList<First, Rest...>> {
    using Type = First;
};
template <int Kind, class First, class... Rest>
struct KindAt<Kind, ActivationList<First, Rest...>> : KindAt<Kind - 1, ActivationList<Rest...>> {};

template <int Kind> FASTINV_INLINE auto function(double first, double second) {
    typename KindAt<Kind, Functions>::Type made{};
    made.first = first;
    made.second = second;
    return made;
}

template <int Size, class To> FASTINV_INLINE void fill(T value, To to) { FASTINV_PART(To, i, Size) to[i] = value; }

// use(i, read(i)) for each i. Several reads go ahead of the writes, which the compiler dares not arrange in an arena.
template <int Size, class To, class Read, class Use> FASTINV_INLINE void each_read(Read read, Use use) {
    constexpr int apart = n_parts<To>, ahead = min((Size + apart - 1) / apart, is_tiled ? 4 : 8), span = ahead * apart;
#pragma unroll(is_unrolled ? Size : 1)
    for (int first = part_of<To>(); first < Size; first += span) {
        decltype(read(0)) items[ahead];
        FASTINV_ALL(k, ahead) if (Size % span == 0 || first + k * apart < Size) items[k] = read(first + k * apart);
        FASTINV_ALL(k, ahead) if (Size % span == 0 || first + k * apart < Size) use(first + k * apart, items[k]);
    }
}

template <int Size, class From, class To> FASTINV_INLINE void copy(From from, To to) {
    each_read<Size, To>([&](int i) { return from[i]; }, [&](int i, T value) { to[i] = value; });
}

// The features of this thread's own task. In a tile, that is not the row that it works on in a pass: the task's row
// lies in the tile's `slot`, which is negative if the task takes no part.
template <class V> FASTINV_INLINE V of_task(V features, int slot) {
    if constexpr (is_tiled) features.data += slot - int(threadIdx.x % tile_rows);
    return features;
}

// From a task to its pass, and back.
template <class V> FASTINV_INLINE void put_point(int slot, const T *point, V to) {
    if (slot < 0) return;
#pragma unroll(is_unrolled || Own <= 16 ? Own : 8)
    for (int k = 0; k < Own; ++k)
        if (is_input(k)) of_task(to, slot)[input_at(k)] = point[k];
}

template <int Size, class V> FASTINV_INLINE void take(int slot, V from, T *values) {
    if (slot < 0) return;
#pragma unroll(is_unrolled || Size <= 16 ? Size : 8)
    for (int i = 0; i < Size; ++i) values[i] = of_task(from, slot)[i];
}

// `weights` has a row of whole packs for each input. The outputs go a tile at a time, whose sums stay in registers.
template <int In, int Out, int G> struct Dense {
    static constexpr int packs = (Out + pack_size - 1) / pack_size, tile = max(1, 16 / G) * pack_size;

    // Unrolled, a large matrix takes the compiler a minute. A loop over its inputs must index them in local memory,
    // so they are copied there, and all other features can stay in registers.
    static constexpr bool is_looped = !is_unrolled || In * Out > 320, copies = is_looped && is_unrolled;

    template <bool Adds, class From, class To> static FASTINV_INLINE void forward(const T *weights, From from, To to) {
        if constexpr (copies) {
            T inputs[In * G];
            copy<In * G>(from, inputs);
            forward_tiles<Adds, 0>(weights, inputs, to);
        } else {
            forward_tiles<Adds, 0>(weights, from, to);
        }
    }

    template <bool Adds, class From, class To> static FASTINV_INLINE void backward(const T *weights, From from, To to) {
        if constexpr (copies) {
            T inputs[In * G];
            backward_tiles<false, 0>(weights, from, inputs);
            FASTINV_ALL(k, In * G) to[k] = Adds ? to[k] + inputs[k] : inputs[k];
        } else {
            backward_tiles<Adds, 0>(weights, from, to);
        }
    }

  private:
    template <bool Adds, int First, class From, class To>
    static FASTINV_INLINE void forward_tiles(const T *weights, From from, To to) {
        constexpr int count = min(tile, Out - First);
        T sums[count * G];
        FASTINV_ALL(k, count * G) sums[k] = Adds ? to[First * G + k] : 0;
#pragma unroll(is_looped ? 2 : In)
        for (int i = 0; i < In; ++i) {
            T own[G];
            FASTINV_ALL(g, G) own[g] = from[i * G + g];
            each_weight<First, count>(weights, i, [&](int o, T weight) {
                FASTINV_ALL(g, G) sums[o * G + g] = fma(weight, own[g], sums[o * G + g]);
            });
        }
        FASTINV_ALL(k, count * G) to[First * G + k] = sums[k];
        if constexpr (First + count < Out) forward_tiles<Adds, First + count>(weights, from, to);
    }

    template <bool Adds, int First, class From, class To>
    static FASTINV_INLINE void backward_tiles(const T *weights, From from, To to) {
        constexpr int count = min(tile, Out - First);
        T held[count * G];
        FASTINV_ALL(k, count * G) held[k] = from[First * G + k];
#pragma unroll(is_looped ? 2 : In)
        for (int i = 0; i < In; ++i) {
            T sums[G];
            FASTINV_ALL(g, G) sums[g] = Adds ? to[i * G + g] : 0;
            each_weight<First, count>(weights, i, [&](int o, T weight) {
                FASTINV_ALL(g, G) sums[g] = fma(weight, held[o * G + g], sums[g]);
            });
            FASTINV_ALL(g, G) to[i * G + g] = sums[g];
        }
        if constexpr (First + count < Out) backward_tiles<true, First + count>(weights, from, to);
    }

    template <int First, int Count, class Use>
    static FASTINV_INLINE void each_weight(const T *weights, int i, Use use) {
        FASTINV_ALL(p, (Count + pack_size - 1) / pack_size) {
            const Pack pack = reinterpret_cast<const Pack *>(weights)[i * packs + First / pack_size + p];
            FASTINV_ALL(k, pack_size) if (p * pack_size + k < Count) use(p * pack_size + k, pack.items[k]);
        }
    }
};

// Diagonal blocks, and the derivatives of all that acts feature by feature.
template <int Size, int G, bool Adds, class Gains, class From, class To>
FASTINV_INLINE void times(Gains gains, From from, To to) {
    const auto result = [&](int k) { return Adds ? fma(gains[k / G], from[k], to[k]) : gains[k / G] * from[k]; };
    each_read<Size * G, To>(result, [&](int k, T value) { to[k] = value; });
}

// Always adds. Its adjoint is the stencil with the transposed weights, and with reads and writes exchanged.
template <int Places, int In, int Out, int G, class From, class To>
FASTINV_INLINE void stencil(const T *weights, const int *reads, const int *writes, From from, To to) {
    for (int place = 0; place < Places; ++place, reads += In, writes += Out)
        for (int g = 0; g < G; ++g) {
            T window[In], sums[Out];
            FASTINV_EACH(i, In) window[i] = reads[i] < 0 ? 0 : from[reads[i] * G + g];
            Dense<In, Out, 1>::template forward<false>(weights, window, sums);
            FASTINV_EACH(o, Out) if (writes[o] >= 0) to[writes[o] * G + g] += sums[o];
        }
}

template <int Size, class Function, class V> FASTINV_INLINE void map(Function function, V from, V to, V slopes) {
    const auto apply = [&](int i, T z) {
        T slope;
        to[i] = function.value(z, slope);
        if constexpr (has_jacobian) slopes[i] = slope;
    };
    each_read<Size, V>([&](int i) { return from[i]; }, apply);
}

// The closed form's inverse of a map. `left_at` keeps the first layer at which a value lay outside the range.
template <int Size, class Function, class V>
FASTINV_INLINE void undo(Function function, T slack, int layer, V from, V to, V left_at) {
    const Range range = function.range();
    const T low = range.low, high = range.high;
    bool is_inside = true;
    FASTINV_PART(V, i, Size) {
        const T h = from[i];
        is_inside &= range.closed ? h >= low - slack && h <= high + slack && is_finite(h) : h > low && h < high;
        to[i] = function.inverse(range.closed ? clip(h, low, high) : h);
    }
    if (!is_inside && left_at[0] < 0) left_at[0] = T(layer);
}

// `slopes` gets those in the left span, then those in the right one.
template <int Size, class Rule, class V> FASTINV_INLINE void pairwise(V left, V right, V to, V slopes) {
    FASTINV_PART(V, i, Size) {
        T left_slope, right_slope;
        to[i] = Rule::value(left[i], right[i], left_slope, right_slope);
        if constexpr (has_jacobian) {
            slopes[i] = left_slope;
            slopes[Size + i] = right_slope;
        }
    }
}

// See graph/operations/norm.hpp. The Jacobian is symmetric, so one rule serves tangents and adjoints.
template <int Size, int Group, bool Centres> struct Norm {
    template <class V> static FASTINV_INLINE void evaluate(T epsilon, V from, V to, V factors) {
        FASTINV_PART(V, k, Size / Group) {
            const V x = from + k * Group, y = to + k * Group;
            T mean = 0, square = 0;
            if constexpr (Centres) FASTINV_EACH(i, Group) mean += x[i];
            FASTINV_EACH(i, Group) {
                y[i] = x[i] - mean / Group;
                square = fma(y[i], y[i], square);
            }
            square = square / Group + epsilon;
            // A square that overflowed would give zeros, which are not the answer.
            const T factor = 1 / sqrt(square) + (square - square);
            FASTINV_EACH(i, Group) y[i] *= factor;
            if constexpr (has_jacobian) factors[k] = factor;
        }
    }

    template <int G, class V> static FASTINV_INLINE void add_derivatives(V values, V factors, V from, V to) {
        FASTINV_PART(V, both, Size / Group * G) {
            const int k = both / G, g = both % G;
            const V y = values + k * Group, in = from + (k * Group * G + g), out = to + (k * Group * G + g);
            T mean = 0, along = 0;
            FASTINV_EACH(i, Group) {
                mean += Centres ? in[i * G] : 0;
                along = fma(in[i * G], y[i], along);
            }
            FASTINV_EACH(i, Group) out[i * G] += factors[k] * (in[i * G] - mean / Group - along / Group * y[i]);
        }
    }
};

// With shares p, the Jacobian is diag(p) - p p', and that of the logarithm is I - 1 p'.
template <int Size, int Group, bool IsLogarithm> struct GroupSoftmax {
    template <class V> static FASTINV_INLINE void evaluate(V from, V to) {
        FASTINV_PART(V, k, Size / Group) {
            const V z = from + k * Group, y = to + k * Group;
            T top = z[0], total = 0;
            FASTINV_EACH(i, Group) top = max(top, z[i]);
            FASTINV_EACH(i, Group) total += y[i] = exp(z[i] - top);
            FASTINV_EACH(i, Group) y[i] = IsLogarithm ? z[i] - top - log(total) : y[i] / total;
        }
    }

    template <int G, bool IsAdjoint, class V> static FASTINV_INLINE void add_derivatives(V values, V from, V to) {
        FASTINV_PART(V, both, Size / Group * G) {
            const int k = both / G, g = both % G;
            const V in = from + (k * Group * G + g), out = to + (k * Group * G + g);
            const auto share = [&](int i) { return IsLogarithm ? exp(values[k * Group + i]) : values[k * Group + i]; };
            T sum = 0;
            FASTINV_EACH(i, Group) sum += IsLogarithm && IsAdjoint ? in[i * G] : share(i) * in[i * G];
            FASTINV_EACH(i, Group)
            out[i * G] += !IsLogarithm ? share(i) * (in[i * G] - sum) : in[i * G] - (IsAdjoint ? share(i) * sum : sum);
        }
    }
};

// Adds the unit directions from `first` on, to features that are the inputs or outputs from `Index` on.
template <int Size, int Index, int G, class V> FASTINV_INLINE void seed(int first, V to) {
    FASTINV_PART(V, i, Size) FASTINV_ALL(g, G) to[i * G + g] += Index + i == first + g;
}

// Copies the tangents of some outputs to their rows of the Jacobian.
template <int Size, int G, class V> FASTINV_INLINE void take_tangents(int slot, int first, V from, T *jacobian) {
    if (slot < 0) return;
#pragma unroll(is_unrolled || Size * G <= 160 ? Size : 4)
    for (int o = 0; o < Size; ++o)
        FASTINV_ALL(g, G) if (first + g < N) jacobian[o * N + first + g] = of_task(from, slot)[o * G + g];
}

// Copies the adjoints of this thread's inputs to their columns of the Jacobian.
template <int G, class V> FASTINV_INLINE void take_adjoints(int slot, int first, V from, T *jacobian) {
    if (slot < 0) return;
#pragma unroll(is_unrolled || Own <= 16 ? Own : 4)
    for (int k = 0; k < Own; ++k) FASTINV_ALL(g, G) if (first + g < M) {
            jacobian[(first + g) * Own + k] = is_input(k) ? of_task(from, slot)[input_at(k) * G + g] : 0;
        }
}

// What the core's `Head` asks of graph/activate.hpp.
template <class T> FASTINV_INLINE void activate(const fastinv_activation &link, T *values, size_t width, T *slopes) {
    if (!is<Softmax>(link))
        return Invertibles::visit(link, [&](auto function) {
            for (size_t i = 0; i < width; ++i) values[i] = function.value(values[i], slopes[i]);
        });
    T top = values[0], total = 0;
    for (size_t i = 0; i < width; ++i) top = max(top, values[i]);
    for (size_t i = 0; i < width; ++i) total += values[i] = exp(values[i] - top);
    for (size_t i = 0; i < width; ++i) slopes[i] = values[i] /= total;
}

template <class T> FASTINV_INLINE void deactivate(const fastinv_activation &link, T *values, size_t width) {
    Invertibles::visit(link, [&](auto function) {
        for (size_t i = 0; i < width; ++i) values[i] = function.inverse(values[i]);
    });
}

}  // namespace fastinv::cuda
