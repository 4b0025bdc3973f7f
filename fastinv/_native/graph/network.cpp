#include "network.hpp"

namespace fastinv::FASTINV_ISA {

template <class T>
Network<T>::Network(const fastinv_network_spec &spec, fastinv_quantity wanted)
    : body(spec, wanted != FASTINV_VALUES, wanted == FASTINV_GRADIENTS),
      input(spec.input.offset, spec.input.scale, body.n_inputs),
      output(spec.output.offset, spec.output.scale, body.n_outputs) {
    quantity = wanted;
    n_inputs = body.n_inputs;
    n_outputs = body.n_outputs;
    workspace_size = Arena::size_of<Pass>(*this);
}

template <class T> void Network<T>::run(size_t n_rows, const void *x, void *out, void *workspace) const {
    Arena arena(workspace);
    Pass pass(*this, arena);
    const size_t width = quantity == FASTINV_JACOBIANS ? n_outputs * n_inputs : n_outputs;
    for (size_t row = 0; row < n_rows; row += tile_rows()) {
        const size_t count = min(tile_rows(), n_rows - row);
        const T *const rows = static_cast<const T *>(x) + row * n_inputs;
        store_columns(quantity == FASTINV_JACOBIANS ? pass.jacobians(rows, count) : pass.values(rows, count), count,
                      width, static_cast<T *>(out) + row * width);
    }
}

template <class T>
Network<T>::Pass::Pass(const Network &network, Arena &arena)
    : network_(network),
      pass_(network.body, arena),
      inputs_(arena, network.body.columns, network.n_inputs),
      slopes_(arena, network.quantity == FASTINV_JACOBIANS ? network.body.columns : 0, network.n_outputs),
      jacobian_(arena, network.quantity == FASTINV_JACOBIANS ? network.body.columns : 0,
                network.n_outputs * network.n_inputs) {}

template <class T> Columns<T> Network<T>::Pass::evaluate(size_t n_rows) {
    const size_t n_columns = ceil_div(n_rows, lanes<T>);
    for (size_t c = 0; c < n_columns; ++c) network_.input.to_network(inputs_[c]);
    const Columns<T> outputs = pass_.evaluate(inputs_, n_rows);
    for (size_t c = 0; c < n_columns; ++c) {
        if (network_.quantity == FASTINV_JACOBIANS)
            for (const Link &link : network_.body.links)
                activate<T>(link.function, outputs[c] + link.first, link.size, slopes_[c] + link.first);
        else
            network_.body.apply_links(outputs[c]);
        network_.output.to_user(outputs[c]);
    }
    return outputs;
}

template <class T> Columns<T> Network<T>::Pass::differentiate(size_t n_rows, T for_infinity) {
    const size_t n = network_.n_inputs;
    pass_.differentiate(n_rows, jacobian_, for_infinity);
    for (size_t c = 0; c < ceil_div(n_rows, lanes<T>); ++c) {
        // Slopes of piecewise linear units would hide that the point is not finite.
        const Vec<T> poison = has_finite_inputs(c) ? Vec<T>{} : splat<T>(not_a_number);
        for (const Link &link : network_.body.links)
            for (size_t i = 0, end = link.first + link.size; i < n; ++i) {
                Vec<T> *const entries = jacobian_[c] + i;
                Vec<T> shared = poison;
                if (is<Softmax>(link.function))
                    for (size_t o = link.first; o < end; ++o) shared = fma(slopes_[c][o], entries[o * n], shared);
                for (size_t o = link.first; o < end; ++o)
                    entries[o * n] = (entries[o * n] - shared) * slopes_[c][o] *
                                     (network_.output.scale[o] * network_.input.reciprocal[i]);
            }
    }
    return jacobian_;
}

template class Network<float>;
template class Network<double>;

fastinv_network *make_network(const fastinv_network_spec &spec, fastinv_dtype dtype, fastinv_quantity quantity) {
    if (dtype == FASTINV_FLOAT32) return new Network<float>(spec, quantity);
    return new Network<double>(spec, quantity);
}

}  // namespace fastinv::FASTINV_ISA
