#include "pullback.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> size_t Pullback<T>::columns(const Body<T> &body) {
    return body.is_chain ? tile_columns<T>(body.chain.n_weights, body.chain.widest) : body.graph.capacity_;
}

template <class T>
Pullback<T>::Pullback(const Body<T> &body, size_t n_columns, Arena &arena)
    : chain_(body.chain),
      graph_(body.graph),
      is_chain_(body.is_chain),
      tape_(arena, n_columns, is_chain_ ? chain_.layers.back().first_slope : graph_.tape_width_),
      front_(arena, n_columns, is_chain_ ? chain_.widest : body.n_outputs),
      back_(arena, n_columns, chain_.widest),
      values_(graph_.slots_, n_columns, arena),
      adjoints_(values_, graph_.slots_.count(), true, arena) {}

template <class T> Columns<T> Pullback<T>::through_layer(const Dense<T> &dense, Columns<T> in, size_t n_rows) {
    exchange(front_, back_);
    dense.apply(in, n_rows, front_);
    return front_;
}

template <class T> Columns<T> Pullback<T>::evaluate(Columns<T> in, size_t n_rows) {
    if (!is_chain_) {
        graph_.evaluate(in, n_rows, values_, tape_, front_);
        return front_;
    }
    for (const auto &layer : chain_.layers) {
        in = through_layer(layer.dense, in, n_rows);
        for (size_t c = 0; c * lanes<T> < n_rows && &layer != &chain_.layers.back(); ++c)
            activate<T>(layer.activation, in[c], layer.dense.n_out, tape_[c] + layer.first_slope);
    }
    return in;
}

template <class T> Columns<T> Pullback<T>::pull_back(Columns<T> adjoints, size_t n_rows, T for_infinity) {
    const size_t n_columns = ceil_div(n_rows, lanes<T>);
    if (is_chain_) {
        for (size_t k = chain_.layers.size(); k-- > 0;) {
            adjoints = through_layer(chain_.layers[k].transposed, adjoints, n_rows);
            for (size_t c = 0; k && c < n_columns; ++c) {
                Vec<T> *const column = adjoints[c], *const slopes = tape_[c] + chain_.layers[k - 1].first_slope;
                for (size_t i = 0, width = chain_.layers[k].dense.n_in; i < width; ++i) column[i] *= slopes[i];
            }
        }
        return adjoints;
    }
    for (size_t c = 0; c < n_columns; ++c) tame(tape_[c], tape_.stride, for_infinity);
    adjoints_.reset(1, n_columns);
    for (const fastinv_span &head : graph_.heads_) {
        adjoints_.receive_sum(head);
        for (size_t c = 0; c < n_columns; ++c) add_multiple(splat<T>(1), adjoints[c], head.size, adjoints_[head][c]);
        adjoints = adjoints.from_feature(head.size);
    }
    for (size_t k = graph_.steps_.size(); k-- > 0;)
        graph_.steps_[k].operation->carry(adjoints_, tape_.from_feature(graph_.steps_[k].first_on_tape));
    adjoints_.receive_sum(graph_.inputs_[0]);
    return adjoints_[graph_.inputs_[0]];
}

template class Pullback<float>;
template class Pullback<double>;

}  // namespace fastinv::FASTINV_ISA
