#include "waist.hpp"

#include <initializer_list>

namespace fastinv::FASTINV_ISA {
namespace {

// A cut must leave at most this share of a Jacobian's products, of which there must be so many. It packs all weights a
// second time, and a small network's lone row has a quicker way.
constexpr double most_left = 0.5, fewest_products = 1 << 18;
// A product of two Jacobians reuses neither factor across rows, and so takes this much longer than one with weights.
constexpr double joining_cost = 2;

// The products of a Jacobian from n inputs to m outputs. A chain's direction starts from its first or last weights.
double jacobian_work(size_t n, size_t m, double work, double first, double last) {
    return min(double(n) * (work - first), double(m) * (work - last)) + double(n) * double(m);
}

double work_of(const fastinv_layer &layer) { return double(layer.n_in) * double(layer.n_out); }

double work_of(const fastinv_node &node) {
    double work = double(node.size);
    for (const fastinv_block *block = node.blocks; block < node.blocks + node.n_blocks; ++block)
        work += double(block->n_places * block->n_out * (block->kind == FASTINV_DIAGONAL ? 1 : block->n_in));
    return work;
}

// Zero times such a slope would be NaN in the product.
bool may_have_infinite_slopes(const fastinv_node &node) {
    if (node.operation != FASTINV_MAP) return false;
    const fastinv_shape shape = shape_of(node.function);
    return shape.starts_at_zero || shape.has_pole;
}

}  // namespace

template <class T> typename Waist<T>::Cut Waist<T>::best_cut(const fastinv_network_spec &spec) {
    const fastinv_graph &graph = spec.graph;
    const bool is_chain = spec.n_layers;
    const size_t count = is_chain ? spec.n_layers : graph.n_nodes, n = is_chain ? spec.layers[0].n_in : graph.n_inputs,
                 m = is_chain ? spec.layers[count - 1].n_out : count_outputs(graph);
    const auto work = [&](size_t k) { return is_chain ? work_of(spec.layers[k]) : work_of(graph.nodes[k]); };
    const auto spared = [&](size_t k) { return is_chain ? work(k) : 0; };
    double whole = 0, behind = 0;
    for (size_t k = 0; k < count; ++k) {
        if (!is_chain && may_have_infinite_slopes(graph.nodes[k])) return {};
        whole += work(k);
    }
    double least = most_left * jacobian_work(n, m, whole, spared(0), spared(count - 1));
    if (least < most_left * fewest_products) return {};

    Cut best{};
    size_t first_read = count;  // by the heads, and by all that lies behind the cut
    for (size_t h = 0; !is_chain && h < graph.n_heads; ++h) first_read = min(first_read, graph.heads[h].source.node);
    for (size_t k = count; k-- > 1;) {
        behind += work(k);
        if (!is_chain) each_source(graph.nodes[k], [&](size_t source) { first_read = min(first_read, source); });
        const size_t width = is_chain ? spec.layers[k].n_in : graph.nodes[k - 1].size;
        const double own = jacobian_work(n, width, whole - behind, spared(0), spared(k - 1)) +
                           jacobian_work(width, m, behind, spared(k), spared(count - 1)) +
                           joining_cost * double(n) * double(width) * double(m);
        if (first_read < k || width >= min(n, m) || own > least) continue;
        least = own;
        best = {k, width, n, m, is_chain, is_chain ? spec.layers[k - 1].activation : plain<Identity>};
    }
    return best;
}

template <class T> typename Waist<T>::Half Waist<T>::front_of(fastinv_network_spec spec, const Cut &cut) {
    const fastinv_head head{{cut.place, 0, cut.width}, plain<Identity>};
    spec.n_layers = cut.is_chain ? cut.place : 0;
    spec.graph = {cut.n_inputs, cut.place, cut.width > 0, spec.graph.nodes, &head};
    return Half(spec);
}

template <class T> typename Waist<T>::Half Waist<T>::back_of(fastinv_network_spec spec, const Cut &cut) {
    if (!cut.width) return Half({});
    if (cut.is_chain) return Half({spec.n_layers - cut.place, spec.layers + cut.place});
    const Array<fastinv_node> nodes(spec.graph.nodes + cut.place, spec.graph.n_nodes - cut.place);
    const Array<fastinv_head> heads(spec.graph.heads, spec.graph.n_heads);
    const Array<Array<fastinv_block>> blocks(nodes.size());
    for (size_t k = 0; k < nodes.size(); ++k) {
        blocks[k] = {nodes[k].blocks, nodes[k].n_blocks};
        nodes[k].blocks = blocks[k].begin();
        for (fastinv_block &block : blocks[k]) block.source.node -= cut.place;
        for (fastinv_span *span : {&nodes[k].source, &nodes[k].other}) span->node -= span->size ? cut.place : 0;
    }
    for (fastinv_head &head : heads) head.source.node -= cut.place;
    spec.graph = {cut.width, nodes.size(), heads.size(), nodes.begin(), heads.begin()};
    return Half(spec);
}

template <class T>
Waist<T>::Waist(const fastinv_network_spec &spec, bool is_wanted)
    : cut_(is_wanted && (spec.n_layers || spec.graph.n_nodes) ? best_cut(spec) : Cut{}),
      front_(front_of(spec, cut_)),
      back_(back_of(spec, cut_)) {}

template <class T>
Waist<T>::Pass::Pass(const Waist &waist, Arena &arena)
    : waist_(waist),
      poll_(arena, waist.cut_.n_inputs * waist.width() * waist.cut_.n_outputs),
      front_(waist.front_, arena),
      back_(waist.back_, arena),
      slopes_(arena, waist.columns(), waist.width()),
      of_front_(arena, waist.columns(), waist.width() * waist.cut_.n_inputs),
      of_back_(arena, waist.columns(), waist.cut_.n_outputs * waist.width()),
      lone_front_(arena.take<Vec<T>>(waist.width() * ceil_div(waist.cut_.n_inputs, lanes<T>))) {}

template <class T> Columns<T> Waist<T>::Pass::evaluate(Columns<T> in, size_t n_rows) {
    const Cut &cut = waist_.cut_;
    if (!cut.is_chain) return back_.graph.evaluate(front_.graph.evaluate(in, n_rows), n_rows);
    const Columns<T> code = front_.chain.evaluate(in, n_rows);
    for (size_t c = 0; c * lanes<T> < n_rows; ++c) activate<T>(cut.activation, code[c], cut.width, slopes_[c]);
    return back_.chain.evaluate(code, n_rows);
}

template <class T> void Waist<T>::Pass::differentiate(size_t n_rows, Columns<T> jacobian, T for_infinity) {
    const Cut &cut = waist_.cut_;
    const size_t n_columns = ceil_div(n_rows, lanes<T>);
    if (cut.is_chain) {
        front_.chain.differentiate(n_rows, of_front_);
        back_.chain.differentiate(n_rows, of_back_);
        for (size_t c = 0; c < n_columns; ++c)
            for (size_t o = 0; o < cut.n_outputs; ++o)
                for (size_t j = 0; j < cut.width; ++j) of_back_[c][o * cut.width + j] *= slopes_[c][j];
    } else {
        front_.graph.differentiate(n_rows, of_front_, for_infinity);
        back_.graph.differentiate(n_rows, of_back_, for_infinity);
    }
    // Both ways add the same terms in the same order. The second writes each entry once for each row.
    if (n_rows * (cut.width + 2 * lanes<T>) >= cut.width * lanes<T>)
        for (size_t c = 0; c < n_columns; ++c) multiply_column(c, jacobian[c]);
    else
        for (size_t row = 0; row < n_rows; ++row) multiply_row(row, jacobian[0]);
}

// A block at the edge repeats the last input or output.
template <class T> void Waist<T>::Pass::multiply_column(size_t column, Vec<T> *jacobian) const {
    constexpr size_t outputs = 4, inputs = 2;
    const size_t n = waist_.cut_.n_inputs, m = waist_.cut_.n_outputs, width = waist_.width();
    const Vec<T> *const front = of_front_[column], *const back = of_back_[column];
    for (size_t first = 0; first < m && !poll_(outputs * n * width); first += outputs)
        for (size_t start = 0; start < n; start += inputs) {
            Vec<T> sums[outputs][inputs] = {};
            const auto each = [&](const auto &body) {
#pragma GCC unroll 8
                for (size_t k = 0; k < outputs * inputs; ++k)
                    body(sums[k / inputs][k % inputs], min(first + k / inputs, m - 1), min(start + k % inputs, n - 1));
            };
            for (size_t j = 0; j < width; ++j)
                each([&](Vec<T> &sum, size_t o, size_t i) { sum = fma(back[o * width + j], front[j * n + i], sum); });
            each([&](const Vec<T> &sum, size_t o, size_t i) { jacobian[o * n + i] = sum; });
        }
}

// The first row fills the spare lanes too.
template <class T> void Waist<T>::Pass::multiply_row(size_t row, Vec<T> *jacobian) const {
    const size_t n = waist_.cut_.n_inputs, width = waist_.width(), n_vectors = ceil_div(n, lanes<T>);
    for (size_t v = 0; v < n_vectors; ++v)
        for (size_t j = 0; j < width; ++j)
            lone_front_[v * width + j] = fill_lanes<T>(min(lanes<T>, n - v * lanes<T>), [&](size_t lane) {
                return of_front_[0][j * n + v * lanes<T> + lane][row];
            });
    for (size_t o = 0; o < waist_.cut_.n_outputs && !poll_(n + n_vectors * width); ++o)
        for (size_t v = 0; v < n_vectors; ++v) {
            Vec<T> sum{}, *const entries = jacobian + o * n + v * lanes<T>;
            for (size_t j = 0; j < width; ++j)
                sum = fma(splat(of_back_[0][o * width + j][row]), lone_front_[v * width + j], sum);
            for (size_t lane = 0; lane < min(lanes<T>, n - v * lanes<T>); ++lane)
                row ? void(entries[lane][row] = sum[lane]) : void(entries[lane] = splat(sum[lane]));
        }
}

template class Waist<float>;
template class Waist<double>;

}  // namespace fastinv::FASTINV_ISA
