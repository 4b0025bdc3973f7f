#include "chain.hpp"

namespace fastinv::FASTINV_ISA {

// With more weights than this, a few rows' directions are spread over the lanes, since each pass over them is slow.
constexpr size_t many_weights = 100'000;

template <class T>
Chain<T>::Chain(size_t n_layers, const fastinv_layer *specs, bool differentiable, bool pulls_back) : layers(n_layers) {
    if (!n_layers) return;
    n_inputs = specs[0].n_in;
    n_outputs = specs[n_layers - 1].n_out;
    for (size_t k = 0; k < n_layers; ++k) {
        const fastinv_layer &spec = specs[k];
        layers[k].dense = Dense<T>(spec);
        layers[k].activation = spec.activation;
        layers[k].first_slope = n_slopes_;
        n_weights += spec.n_out * spec.n_in;
        widest = max(widest, max(spec.n_in, spec.n_out));
        if (differentiable && k + 1 < n_layers) n_slopes_ += spec.n_out;
    }
    columns = tile_columns<T>(n_weights, widest);
    if (!differentiable) return;

    // The layer that a direction starts from costs no product, and a slope costs about four.
    const size_t per_direction = n_weights + 4 * n_slopes_;
    reverse_ =
        n_outputs * (per_direction - layers.back().dense.size()) < n_inputs * (per_direction - layers[0].dense.size());
    for (size_t k = 0; (reverse_ || pulls_back) && k < n_layers; ++k)
        layers[k].transposed = Dense<T>::transpose_of(specs[k]);
    const bool is_large = n_inputs * n_outputs > large_jacobian || n_weights > many_weights;
    spreads_directions_ = is_large && (reverse_ ? n_outputs : n_inputs) >= lanes<T>;
    // Wide Jacobians fill the register block with directions instead of rows, and need the memory.
    if (n_inputs * n_outputs > large_jacobian) columns = 1;
    directions_ = ceil_div(tile_columns<T>(n_weights, widest), columns);
}

template <class T>
Chain<T>::Pass::Pass(const Chain &chain, Arena &arena)
    : chain_(chain),
      poll_(arena, min(chain.n_inputs, chain.n_outputs) * chain.n_weights),
      front_(arena, max(chain.columns * chain.directions_, block_vectors<T>), chain.widest),
      back_(arena, max(chain.columns * chain.directions_, block_vectors<T>), chain.widest),
      slopes_(arena, chain.columns, chain.n_slopes_) {}

template <class T> Columns<T> Chain<T>::Pass::evaluate(Columns<T> in, size_t n_rows, size_t first_layer) {
    if (is_lone(n_rows) && first_layer < chain_.layers.size()) return evaluate_lone(in[0], first_layer);
    const size_t n_columns = ceil_div(n_rows, lanes<T>);
    for (size_t k = first_layer; k < chain_.layers.size(); ++k) {
        const Layer &layer = chain_.layers[k];
        exchange(front_, back_);
        layer.dense.apply(in, n_rows, front_);
        in = front_;
        if (&layer == &chain_.layers.back()) break;
        for (size_t c = 0; c < n_columns; ++c) {
            if (chain_.n_slopes_)
                activate<T>(layer.activation, in[c], layer.dense.n_out, slopes_[c] + layer.first_slope);
            else
                activate<T>(layer.activation, in[c], layer.dense.n_out);
        }
    }
    return in;
}

template <class T> void Chain<T>::Pass::differentiate(size_t n_rows, Columns<T> jacobian) {
    const size_t n_columns = ceil_div(n_rows, lanes<T>), n = chain_.n_inputs, m = chain_.n_outputs;
    if (chain_.layers.size() == 1) {
        for (size_t c = 0; c < n_columns; ++c)
            for (size_t o = 0; o < m && !poll_(n); ++o)
                for (size_t i = 0; i < n; ++i) jacobian[c][o * n + i] = splat(chain_.layers[0].dense.weight(o, i));
        return;
    }
    const size_t total = chain_.reverse_ ? m : n;
    const size_t at_once = max(chain_.columns * chain_.directions_, block_vectors<T>) / n_columns;
    if (2 * n_rows <= lanes<T> && chain_.spreads_directions_) {
        for (size_t first = 0; first < total; first += at_once * lanes<T>)
            for (size_t row = 0; row < n_rows && !poll_(at_once * chain_.n_weights); ++row)
                differentiate_row(first, min(at_once * lanes<T>, total - first), row, jacobian[0]);
        return;
    }
    for (size_t first = 0; first < total && !poll_(at_once * n_columns * chain_.n_weights); first += at_once) {
        if (is_lone(n_rows))
            differentiate_lone(first, min(at_once, total - first), jacobian[0]);
        else
            differentiate_columns(first, min(at_once, total - first), n_rows, jacobian);
    }
}

// Direction d of column c is column d * n_columns + c.
template <class T>
void Chain<T>::Pass::differentiate_columns(size_t first, size_t count, size_t n_rows, Columns<T> jacobian) {
    const size_t n_columns = ceil_div(n_rows, lanes<T>), n = chain_.n_inputs, last = chain_.layers.size() - 1;
    const Dense<T> &start = chain_.product(0);
    const Columns<T> first_slopes = slopes_.from_feature(chain_.hidden(0).first_slope);
    for (size_t d = 0; d < count; ++d)
        for (size_t i = 0; i < start.n_out; ++i) {
            const T weight = start.weight(i, first + d);
            for (size_t c = 0; c < n_columns; ++c) front_[d * n_columns + c][i] = weight * first_slopes[c][i];
        }
    for (size_t k = 0; k < last; ++k) {
        const Layer &hidden = chain_.hidden(k);
        for (size_t d = 0; k > 0 && d < count; ++d)
            for (size_t c = 0; c < n_columns; ++c) {
                Vec<T> *const column = front_[d * n_columns + c];
                const Vec<T> *const slopes = slopes_[c] + hidden.first_slope;
                for (size_t i = 0, width = hidden.dense.n_out; i < width; ++i) column[i] *= slopes[i];
            }
        exchange(front_, back_);
        chain_.product(k + 1).apply(back_, count * n_columns * lanes<T>, front_, false);
    }
    const size_t width = chain_.product(last).n_out, step = chain_.reverse_ ? 1 : n;
    for (size_t d = 0; d < count && !poll_(width); ++d)
        for (size_t c = 0, at = (first + d) * (chain_.reverse_ ? n : 1); c < n_columns; ++c)
            for (size_t i = 0; i < width; ++i) jacobian[c][at + i * step] = front_[d * n_columns + c][i];
}

// With directions across the lanes, since most lanes of the column are empty. The products, and so the bits, are those
// of the function above. Spare lanes repeat the first row.
template <class T> void Chain<T>::Pass::differentiate_row(size_t first, size_t count, size_t row, Vec<T> *jacobian) {
    const bool reverse = chain_.reverse_;
    const size_t n_vectors = ceil_div(count, lanes<T>), n = chain_.n_inputs, last = chain_.layers.size() - 1;
    const Dense<T> &start = chain_.layers[reverse ? last : 0].dense;
    for (size_t v = 0; v < n_vectors; ++v)
        for (size_t i = 0; i < (reverse ? start.n_in : start.n_out); ++i)
            front_[v][i] = fill_lanes<T>(min(lanes<T>, count - v * lanes<T>), [&](size_t lane) {
                const size_t direction = first + v * lanes<T> + lane;
                return reverse ? start.weight(direction, i) : start.weight(i, direction);
            });
    for (size_t k = 0; k < last; ++k) {
        const Layer &hidden = chain_.hidden(k);
        const Vec<T> *const slopes = slopes_[0] + hidden.first_slope;
        for (size_t v = 0; v < n_vectors; ++v)
            for (size_t i = 0; i < hidden.dense.n_out; ++i) front_[v][i] *= slopes[i][row];
        exchange(front_, back_);
        chain_.product(k + 1).apply(back_, n_vectors * lanes<T>, front_, false);
    }
    const auto write = [row, found = front_](size_t direction, size_t other, Vec<T> &entry) {
        const T value = found[direction / lanes<T>][other][direction % lanes<T>];
        if (row == 0)
            entry = splat(value);
        else
            entry[row] = value;
    };
    for (size_t d = 0; reverse && d < count && !poll_(n); ++d)
        for (size_t i = 0; i < n; ++i) write(d, i, jacobian[(first + d) * n + i]);
    for (size_t o = 0; !reverse && o < chain_.n_outputs && !poll_(count); ++o)
        for (size_t d = 0; d < count; ++d) write(d, o, jacobian[o * n + first + d]);
}

// A lone row would use one lane of every vector, so these two put its features across them, and its slopes too.
// The sums, and so the bits, are those of a column.
template <class T> Columns<T> Chain<T>::Pass::evaluate_lone(const Vec<T> *in, size_t first_layer) {
    const auto features = [&] { return reinterpret_cast<T *>(back_[0]); };
    for (size_t i = 0; i < chain_.layers[first_layer].dense.n_in; ++i) features()[i] = in[i][0];
    for (size_t k = first_layer;; ++k) {
        const Layer &layer = chain_.layers[k];
        layer.dense.apply_to_one(features(), front_[0]);
        exchange(front_, back_);
        if (&layer == &chain_.layers.back()) break;
        if (chain_.n_slopes_)
            activate<T>(layer.activation, back_[0], layer.dense.n_panels(), slopes_[0] + layer.first_slope);
        else
            activate<T>(layer.activation, back_[0], layer.dense.n_panels());
    }
    for (size_t o = 0; o < chain_.n_outputs; ++o) front_[0][o] = splat(features()[o]);
    return front_;
}

template <class T> void Chain<T>::Pass::differentiate_lone(size_t first, size_t count, Vec<T> *jacobian) {
    const bool reverse = chain_.reverse_;
    const size_t n = chain_.n_inputs, last = chain_.layers.size() - 1;
    const Dense<T> &start = chain_.product(0);
    for (size_t d = 0; d < count; ++d)
        for (size_t v = 0; v < start.n_panels(); ++v) front_[d][v] = start.panel_weights(v, first + d);
    for (size_t k = 0; k < last; ++k) {
        const Layer &hidden = chain_.hidden(k);
        for (size_t d = 0; d < count; ++d)
            for (size_t v = 0; v < hidden.dense.n_panels(); ++v) front_[d][v] *= slopes_[0][hidden.first_slope + v];
        exchange(front_, back_);
        chain_.product(k + 1).apply_to_directions(back_, count, front_);
    }
    for (size_t d = 0; d < count; ++d)
        for (size_t k = 0; k < (reverse ? n : chain_.n_outputs); ++k)
            jacobian[reverse ? (first + d) * n + k : k * n + first + d] =
                splat(reinterpret_cast<const T *>(front_[d])[k]);
}

template class Chain<float>;
template class Chain<double>;

}  // namespace fastinv::FASTINV_ISA
