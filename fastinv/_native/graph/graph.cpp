#include "graph.hpp"

#include "operations/affine.hpp"
#include "operations/map.hpp"
#include "operations/maximum.hpp"
#include "operations/nearest.hpp"
#include "operations/norm.hpp"
#include "operations/pairwise.hpp"
#include "operations/product.hpp"
#include "operations/softmax.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

// What a direction costs alone, over its cost beside others. More sends fewer graphs back one output at a time.
constexpr double lone_direction_cost = 2;
// The most heads times nodes for which that is weighed, so that packing a huge graph stays quick.
constexpr size_t most_branch_visits = 1 << 24;
// A tile of several columns may take this much memory, for the sake of reusing dense weights.
constexpr size_t most_tile_bytes = 64'000'000;

size_t products_of(const fastinv_block &block) {
    return block.n_places * block.n_out * (block.kind == FASTINV_DIAGONAL ? 1 : block.n_in);
}

// Whether each output depends on so little of the graph, as an ensemble's members do, that going back from one output
// at a time is far less work than taking directions through all of it.
bool has_branches(const fastinv_graph &spec) {
    if (spec.n_heads < 2 || spec.n_heads * spec.n_nodes > most_branch_visits) return false;
    const Array<size_t> works(spec.n_nodes + 1);
    const Array<size_t> readers(spec.n_nodes + 1);  // the last head that each node feeds, plus 1
    double whole = 0, apart = 0;
    for (size_t k = 1; k <= spec.n_nodes; whole += double(works[k++])) {
        const fastinv_node &node = spec.nodes[k - 1];
        works[k] = node.size;
        for (size_t b = 0; b < node.n_blocks; ++b) works[k] += products_of(node.blocks[b]);
    }
    for (size_t h = 1; h <= spec.n_heads; ++h) {
        const fastinv_span &head = spec.heads[h - 1].source;
        readers[head.node] = h;
        for (size_t k = head.node; k; --k) {
            if (readers[k] != h) continue;
            apart += double(head.size) * double(works[k]);
            each_source(spec.nodes[k - 1], [&](size_t source) { readers[source] = h; });
        }
    }
    return lone_direction_cost * apart < whole * double(min(spec.n_inputs, count_outputs(spec)));
}

template <class T>
Operation<T> *make_operation(size_t index, const fastinv_node &node, const Slots &slots, SharedWeights<T> &weights,
                             bool is_reverse) {
    switch (node.operation) {
        case FASTINV_AFFINE:
            return new AffineOperation<T>(index, node, slots, weights, is_reverse);
        case FASTINV_MAP:
            return new MapOperation<T>(index, node);
        case FASTINV_PRODUCT:
            return new PairwiseOperation<T, ProductRule>(index, node);
        case FASTINV_MAXIMUM:
            return new PairwiseOperation<T, MaximumRule>(index, node);
        case FASTINV_NORM:
            return new NormOperation<T>(index, node);
        case FASTINV_NEAREST:
            return new NearestOperation<T>(index, node);
        default:
            return new SoftmaxOperation<T>(index, node);
    }
}

template <class V> Mask<Element<V>> has_nan(const V *column, size_t width) {
    Mask<Element<V>> found{};
    for (size_t i = 0; i < width; ++i) found |= column[i] != column[i];
    return found;
}

}  // namespace

template <class T>
Graph<T>::Graph(const fastinv_graph &spec, bool differentiable, bool pulls_back)
    : n_inputs(spec.n_inputs),
      n_outputs(count_outputs(spec)),
      has_branches_(differentiable && has_branches(spec)),
      reverse_(has_branches_ || (differentiable && n_outputs < n_inputs)),
      n_directions_(reverse_ ? n_outputs : n_inputs),
      slots_(spec.n_heads ? Slots(spec) : Slots()),
      weights_(spec),
      steps_(spec.n_nodes),
      inputs_(1),
      heads_(spec.n_heads) {
    if (!spec.n_heads) return;
    inputs_[0] = {0, 0, n_inputs};
    for (size_t h = 0; h < spec.n_heads; ++h) heads_[h] = spec.heads[h].source;
    for (size_t k = 0; k < spec.n_nodes; ++k) {
        steps_[k].operation = make_operation(k + 1, spec.nodes[k], slots_, weights_, reverse_ || pulls_back);
        steps_[k].first_on_tape = tape_width_;
        if (differentiable) tape_width_ += steps_[k].operation->tape_width;
    }
    choose_tile(spec, differentiable);
}

template <class T> void Graph<T>::choose_tile(const fastinv_graph &spec, bool differentiable) {
    size_t by_kind[4] = {}, widest = n_inputs;
    for (const fastinv_node *node = spec.nodes; node < spec.nodes + spec.n_nodes; ++node) {
        widest = max(widest, node->size);
        n_products += node->size;
        for (const fastinv_block *block = node->blocks; block < node->blocks + node->n_blocks; ++block)
            by_kind[block->kind] += products_of(*block);
    }
    n_products += n_outputs;
    for (const size_t count : by_kind) n_products += count;
    columns = capacity_ = tile_columns<T>(by_kind[FASTINV_DENSE], widest);
    // Only dense blocks gain from several columns, and then only if those stay in cache.
    const size_t bytes = capacity_ * slots_.width * vector_bytes;
    if (bytes > (2 * by_kind[FASTINV_DENSE] < n_products ? cached_bytes : most_tile_bytes)) columns = capacity_ = 1;
    // Wide Jacobians fill the register block with directions instead of rows. So do tapes that would not fit a tile.
    if (differentiable &&
        (n_inputs * n_outputs > large_jacobian || columns * tape_width_ * vector_bytes > most_tile_bytes))
        columns = 1;
}

template <class T>
Graph<T>::Pass::Pass(const Graph &graph, Arena &arena)
    : graph_(graph),
      poll_(arena, min(graph.n_inputs, graph.n_outputs) * graph.n_products),
      values_(graph.slots_, graph.capacity_, arena),
      derivatives_(values_, graph.slots_.count(), graph.reverse_, arena),
      outputs_(arena, graph.columns, graph.n_outputs),
      tape_(arena, graph.columns, graph.tape_width_),
      lone_tape_(arena, 1, graph.tape_width_) {}

template <class T>
void Graph<T>::evaluate(Columns<T> in, size_t n_rows, const NodeColumns<T> &values, Columns<T> tape,
                        Columns<T> out) const {
    const size_t n_columns = ceil_div(n_rows, lanes<T>);
    for (size_t c = 0; c < n_columns; ++c) copy(in[c], n_inputs, values[inputs_[0]][c]);
    for (const Step &step : steps_)
        step.operation->evaluate(values, n_rows,
                                 tape.stride ? tape.from_feature(step.first_on_tape) : Columns<T>(nullptr, 0));
    size_t first = 0;
    for (const fastinv_span &head : heads_) {
        for (size_t c = 0; c < n_columns; ++c) copy(values[head][c], head.size, out[c] + first);
        first += head.size;
    }
}

template <class T> Columns<T> Graph<T>::Pass::evaluate(Columns<T> in, size_t n_rows) {
    graph_.evaluate(in, n_rows, values_, tape_, outputs_);
    return outputs_;
}

template <class T> void Graph<T>::Pass::differentiate(size_t n_rows, Columns<T> jacobian, T for_infinity) {
    const size_t n_columns = ceil_div(n_rows, lanes<T>), n_directions = graph_.n_directions_;
    for (size_t c = 0; c < n_columns; ++c) tame(tape_[c], tape_.stride, for_infinity);
    // Both ways add the same terms in the same order. Preparing a row for the second costs about one more column.
    if (n_rows * (ceil_div(n_directions, lanes<T>) + 1) >= n_directions || n_columns > 1 || graph_.has_branches_)
        by_columns(n_columns, jacobian);
    else
        for (size_t row = 0; row < n_rows; ++row) by_lanes(row, jacobian);
    for (size_t c = 0; c < n_columns; ++c) {
        // Adding zero also fixes the sign of a zero, which depends on what was skipped.
        const Vec<T> poison = has_nan(outputs_[c], graph_.n_outputs) ? splat<T>(not_a_number) : Vec<T>{};
        Vec<T> *const entries = jacobian[c];
        for (size_t k = 0, end = graph_.n_inputs * graph_.n_outputs; k < end; ++k) entries[k] += poison;
    }
}

// Carries directions [first, first + count) through the graph. seed(direction less first, columns) adds a unit to the
// first feature of `columns`. take(feature, columns) gets each result in the same way, with null data for zero.
template <class T>
template <class Seed, class Take>
void Graph<T>::Pass::propagate(size_t first, size_t count, Columns<T> tape, const Seed &seed, const Take &take) {
    size_t before = 0;
    for (const fastinv_span &span : graph_.reverse_ ? graph_.heads_ : graph_.inputs_) {
        for (size_t d = max(first, before); d < min(first + count, before + span.size); ++d) {
            const fastinv_span feature{span.node, span.start + d - before, 1};
            derivatives_.receive_sum(feature);
            seed(d - first, derivatives_[feature]);
        }
        before += span.size;
    }
    for (size_t k = 0, n_steps = graph_.steps_.size(); k < n_steps; ++k) {
        const Step &step = graph_.steps_[graph_.reverse_ ? n_steps - 1 - k : k];
        step.operation->carry(derivatives_, tape.from_feature(step.first_on_tape));
    }
    size_t feature = 0;
    for (const fastinv_span &span : graph_.reverse_ ? graph_.inputs_ : graph_.heads_) {
        const Columns<T> results = derivatives_[span];
        const bool is_zero = !derivatives_.live(span).size;
        for (size_t i = 0; i < span.size; ++i)
            take(feature++, is_zero ? Columns<T>(nullptr, 0) : results.from_feature(i));
    }
}

// Direction d of column c is column d * n_columns + c.
template <class T> void Graph<T>::Pass::by_columns(size_t n_columns, Columns<T> jacobian) {
    const size_t total = graph_.n_directions_, at_once = graph_.has_branches_ ? 1 : graph_.capacity_ / n_columns;
    const size_t direction_step = graph_.reverse_ ? graph_.n_inputs : 1,
                 feature_step = graph_.reverse_ ? 1 : graph_.n_inputs;
    for (size_t first = 0; first < total && !poll_(graph_.capacity_ * graph_.n_products); first += at_once) {
        const size_t count = min(at_once, total - first);
        const auto seed = [&](size_t d, Columns<T> columns) {
            for (size_t c = 0; c < n_columns; ++c) *columns[d * n_columns + c] += 1;
        };
        const auto take = [&](size_t feature, Columns<T> columns) {
            for (size_t d = 0; d < count; ++d)
                for (size_t c = 0; c < n_columns; ++c)
                    jacobian[c][(first + d) * direction_step + feature * feature_step] =
                        columns.data ? *columns[d * n_columns + c] : Vec<T>{};
        };
        derivatives_.reset(count, n_columns);
        propagate(first, count, tape_, seed, take);
    }
}

// One row of the first column, with lanes across directions. The first row fills the spare lanes too.
template <class T> void Graph<T>::Pass::by_lanes(size_t row, Columns<T> jacobian) {
    const size_t total = graph_.n_directions_, at_once = graph_.capacity_ * lanes<T>;
    const size_t direction_step = graph_.reverse_ ? graph_.n_inputs : 1,
                 feature_step = graph_.reverse_ ? 1 : graph_.n_inputs;
    for (size_t k = 0; k < tape_.stride; ++k) lone_tape_[0][k] = splat(tape_[0][k][row]);
    for (size_t first = 0; first < total && !poll_(graph_.capacity_ * graph_.n_products); first += at_once) {
        const size_t count = min(at_once, total - first);
        const auto seed = [&](size_t d, Columns<T> columns) { (*columns[d / lanes<T>])[d % lanes<T>] += 1; };
        const auto take = [&](size_t feature, Columns<T> columns) {
            for (size_t d = 0; d < count; ++d) {
                const T slope = columns.data ? (*columns[d / lanes<T>])[d % lanes<T>] : 0;
                Vec<T> &entry = jacobian[0][(first + d) * direction_step + feature * feature_step];
                if (row == 0)
                    entry = splat(slope);
                else
                    entry[row] = slope;
            }
        };
        derivatives_.reset(ceil_div(count, lanes<T>), 1);
        propagate(first, count, lone_tape_, seed, take);
    }
}

template class Graph<float>;
template class Graph<double>;

}  // namespace fastinv::FASTINV_ISA
