// The tangents or the adjoints of a graph's nodes, for a few directions at once.
//
// Most are zero: an unrolled step does not depend on later inputs, nor one head on another's branch. So each node has
// a live stretch of features, outside which it is zero, and a node with none is neither computed nor stored.
#pragma once

#include "slots.hpp"

namespace fastinv::FASTINV_ISA {

// Zero times anything is zero. So an infinite slope spoils only the directions that pass through it, whichever others
// travel with them.
template <class V> FASTINV_INLINE V times(V a, V b) { return (a != 0) & (b != 0) ? a * b : V{}; }

// A NaN that matters shows in the outputs. One that does not must not spread through the directions that miss it.
template <class V> void tame(V *tape, size_t width, Element<V> for_infinity) {
    if (!any(~all_finite(tape, width))) return;
    for (size_t k = 0; k < width; ++k)
        tape[k] = is_finite(tape[k]) ? tape[k] : tape[k] == tape[k] ? with_sign_of(tape[k], splat(for_infinity)) : V{};
}

template <class T> class Derivatives : public NodeColumns<T> {
    using V = Vec<T>;

  public:
    Derivatives(const NodeColumns<T> &memory, size_t n_nodes, bool are_adjoints, Arena &arena)
        : NodeColumns<T>(memory), are_adjoints(are_adjoints), n_nodes_(n_nodes), live_(arena.take<Stretch>(n_nodes)) {}

    // Makes everything zero. Column k will belong to the points of column k % n_point_columns.
    void reset(size_t n_directions, size_t n_point_columns) {
        n_columns = n_directions * n_point_columns;
        n_point_columns_ = n_point_columns;
        for (size_t node = 0; node < n_nodes_; ++node) live_[node] = {0, 0};
    }

    // Calls body(k, c) for each column k of derivatives, where c is the column of the points that it belongs to.
    template <class Body> FASTINV_INLINE void each(const Body &body) const {
        for (size_t k = 0, c = 0; k < n_columns; ++k, c = c + 1 < n_point_columns_ ? c + 1 : 0) body(k, c);
    }

    // Tangents flow from a source to the node that reads it, and adjoints the other way.
    fastinv_span upstream(fastinv_span source, fastinv_span own) const { return are_adjoints ? own : source; }
    fastinv_span downstream(fastinv_span source, fastinv_span own) const { return are_adjoints ? source : own; }

    // The part of `span` that may not be zero.
    fastinv_span live(const fastinv_span &span) const {
        const size_t first = max(span.start, live_[span.node].first);
        return {span.node, first, max(min(span.start + span.size, live_[span.node].end), first) - first};
    }

    // Readies `span` for a term that is zero outside `part`. Returns whether to add it, or else to write all of it.
    bool receive(const fastinv_span &span, const fastinv_span &part) {
        Stretch &stretch = live_[span.node];
        if (stretch.end) {
            stretch = {min(stretch.first, part.start), max(stretch.end, part.start + part.size)};
            return true;
        }
        stretch = {part.start, part.start + part.size};
        const fastinv_span node = this->whole(span.node);
        if (span.size == node.size) return false;
        clear(node);
        return true;
    }

    // The same, for a term that can only be added.
    void receive_sum(const fastinv_span &span) {
        if (!receive(span, span)) clear(span);
    }

    // For two nodes with one slot.
    void inherit(size_t from, size_t to) { live_[to] = live_[from]; }

    // to += from * factor, feature by feature. factors(c) gives the function of the feature for column c of points.
    template <class Factors> void add_scaled(const fastinv_span &from, const fastinv_span &to, const Factors &factors) {
        const fastinv_span part = live(from);
        if (!part.size) return;
        const size_t first = part.start - from.start, end = first + part.size, size = from.size;
        const bool adds = receive(to, {to.node, to.start + first, part.size});
        const Columns<T> sources = (*this)[from], targets = (*this)[to];
        each([&](size_t k, size_t c) {
            const V *const source = sources[k];
            V *const target = targets[k];
            const auto scaled = factors(c);
            if (adds)
                for (size_t i = first; i < end; ++i) target[i] += scaled(source[i], i);
            else
                for (size_t i = 0; i < size; ++i) target[i] = scaled(source[i], i);
        });
    }

    // The same downstream, with factors that differ by point.
    void add_times(const fastinv_span &source, const fastinv_span &own, Columns<T> factors) {
        add_scaled(upstream(source, own), downstream(source, own), [=](size_t c) {
            return [factor = factors[c]](V value, size_t i) { return times(value, factor[i]); };
        });
    }

    const bool are_adjoints;
    size_t n_columns = 0;

  private:
    void clear(const fastinv_span &span) const {
        const Columns<T> columns = (*this)[span];
        for (size_t k = 0; k < n_columns; ++k) __builtin_memset(columns[k], 0, span.size * sizeof(V));
    }

    struct Stretch {
        size_t first, end;
    };

    const size_t n_nodes_;
    Stretch *const live_;
    size_t n_point_columns_ = 1;
};

}  // namespace fastinv::FASTINV_ISA
