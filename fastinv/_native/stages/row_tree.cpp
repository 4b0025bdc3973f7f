// A k-d tree that finds the exact distance from a point to the nearest of many rows.
//
// Rows are halved until they make full leaves, so the tree needs no pointers. Three rounds of halving make one node,
// whose children's boxes lie across the lanes, as a leaf's rows do.
#include "../simd/columns.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<double>;
// Larger leaves are built sooner, and make a search read more rows that are no use.
constexpr size_t leaf_rows = 32, n_children = 8;
constexpr size_t leaf_vectors = leaf_rows / lanes<double>, node_vectors = n_children / lanes<double>;

// An order of the rows in which each run of `leaf_rows` times a power of two lies close together.
class Order {
  public:
    Order(size_t n_rows, size_t width, const double *rows) : width_(width), rows_(rows), entries_(n_rows) {
        for (size_t k = 0; k < n_rows; ++k) entries_[k].row = k;
        halve(entries_.begin(), n_rows);
    }

    size_t operator[](size_t place) const { return entries_[place].row; }

  private:
    struct Entry {
        double key;
        size_t row;
    };

    void halve(Entry *entries, size_t count) {
        if (count <= leaf_rows) return;
        size_t half = leaf_rows;
        while (2 * half < count) half *= 2;
        const double *const keys = rows_ + widest_input(entries, count);
        for (size_t k = 0; k < count; ++k) entries[k].key = keys[entries[k].row * width_];
        select(entries, entries + half, entries + count);
        halve(entries, half);
        halve(entries + half, count - half);
    }

    size_t widest_input(const Entry *entries, size_t count) const {
        // More rows would choose better, and take longer than that saves.
        constexpr size_t n_sampled = 16;
        const double *sample[n_sampled];
        for (size_t k = 0; k < n_sampled; ++k) sample[k] = rows_ + entries[k * count / n_sampled].row * width_;
        size_t widest = 0;
        double most = 0;
        for (size_t i = 0; i < width_; ++i) {
            double sum = 0, squares = 0;
            for (const double *row : sample) {
                const double apart = row[i] - sample[0][i];
                sum += apart;
                squares += apart * apart;
            }
            const double spread = n_sampled * squares - sum * sum;
            widest = spread > most ? i : widest;
            most = max(spread, most);
        }
        return widest;
    }

    // Quickselect: no key before `middle` is then larger than one after it.
    void select(Entry *first, const Entry *middle, Entry *last) {
        while (first < middle && middle < last) {
            const auto drawn = [&] {
                state_ = state_ * 6364136223846793005 + 1;
                return first[(state_ >> 32) * uint64_t(last - first) >> 32].key;
            };
            const double a = drawn(), b = drawn(), pivot = clamp(drawn(), min(a, b), max(a, b));
            Entry *split = partition(first, last, [=](double key) { return key < pivot; });
            if (split == first) {
                split = partition(first, last, [=](double key) { return !(key > pivot); });
                if (middle <= split) return;
            }
            (split <= middle ? first : last) = split;
        }
    }

    // It has no branch, since half of those would be mispredicted.
    template <class IsLow> static Entry *partition(Entry *first, const Entry *last, const IsLow &is_low) {
        for (Entry *next = first; next < last; ++next) {
            const bool moves = is_low(next->key);
            exchange(*first, *next);
            first += moves;
        }
        return first;
    }

    const size_t width_;
    const double *const rows_;
    const Array<Entry> entries_;
    uint64_t state_ = 1;
};

class RowTree final : public fastinv_row_tree {
  public:
    RowTree(size_t n_rows, size_t width, const double *rows)
        : width_(width), leaves_(ceil_div(n_rows, leaf_rows) * width * leaf_vectors) {
        const Order order(n_rows, width, rows);
        size_t count = ceil_div(n_rows, leaf_rows);
        // The last leaf's spare places lie infinitely far away.
        for (size_t place = 0; place < count * leaf_rows; ++place) {
            double *const values = scalars(leaf(place / leaf_rows)) + place % leaf_rows;
            const double *const row = rows + order[min(place, n_rows - 1)] * width;
            const double *const later = rows + order[min(place + leaf_rows, n_rows - 1)] * width;
            __builtin_prefetch(later);
            __builtin_prefetch(later + width - 1);
            for (size_t i = 0; i < width; ++i) values[i * leaf_rows] = place < n_rows ? row[i] : infinity;
        }
        do {
            add_level(count);
            count = ceil_div(count, n_children);
        } while (count > 1);
    }

    void measure(size_t n_points, const double *points, bool are_rows, double enough,
                 double *distances) const override {
        // In this order, one search finds in the cache what the last has read.
        const Order order(n_points, width_, points);
        for (size_t k = 0; k < n_points; ++k) {
            Search search{points + order[k] * width_, enough * enough, infinity, are_rows};
            // A spare child's empty box would not keep out a point that is not finite.
            bool is_finite = true;
            for (size_t i = 0; i < width_; ++i) is_finite &= __builtin_isfinite(search.point[i]);
            if (is_finite) visit_node(n_levels_ - 1, 0, search);
            distances[order[k]] = __builtin_sqrt(search.least);
        }
    }

  private:
    struct Search {
        const double *point;
        double enough, least;  // squared
        bool skips_itself;     // until it has met a row at no distance
    };

    static double *scalars(V *vectors) { return reinterpret_cast<double *>(vectors); }
    V *leaf(size_t number) const { return &leaves_[number * width_ * leaf_vectors]; }
    // For each input, the children's low ends and then their high ends.
    V *node(size_t level, size_t number) const { return &levels_[level][number * width_ * 2 * node_vectors]; }

    // Boxes `count` leaves, or nodes of the level below. A spare child has an empty box.
    void add_level(size_t count) {
        const size_t level = n_levels_++, n_nodes = ceil_div(count, n_children);
        const size_t n_parts = level ? n_children : leaf_rows, highs = level ? n_children : 0;
        levels_[level] = Array<V>(n_nodes * width_ * 2 * node_vectors);
        for (size_t child = 0; child < n_nodes * n_children; ++child) {
            double *const ends = scalars(node(level, child / n_children)) + child % n_children;
            const double *parts = child >= count ? nullptr : scalars(level ? node(level - 1, child) : leaf(child));
            for (size_t i = 0; i < width_; ++i) {
                double low = infinity, high = -infinity;
                for (size_t k = 0, at = i * (n_parts + highs); parts && k < n_parts; ++k) {
                    low = min(parts[at + k], low);
                    high = max(parts[at + highs + k], high);
                }
                ends[2 * i * n_children] = low;
                ends[(2 * i + 1) * n_children] = high;
            }
        }
    }

    template <size_t Count> static double least_of(const V (&values)[Count]) {
        V least = values[0];
        for (size_t k = 1; k < Count; ++k) least = min(values[k], least);
        double found = least[0];
        for (size_t lane = 1; lane < lanes<double>; ++lane) found = min(least[lane], found);
        return found;
    }

    // Rounding keeps order, so a box's squares are never more than those of a row in it.
    void visit_node(size_t level, size_t number, Search &search) const {
        V squares[node_vectors] = {};
        const V *ends = node(level, number);
        for (size_t i = 0; i < width_; ++i, ends += 2 * node_vectors)
            for (size_t k = 0; k < node_vectors; ++k) {
                const V at = splat(search.point[i]), apart = max(max(ends[k] - at, at - ends[node_vectors + k]), V{});
                squares[k] = fma(apart, apart, squares[k]);
            }
        for (double nearest; (nearest = least_of(squares)) < search.least && search.least > search.enough;) {
            const size_t child = number * n_children + strike(squares, nearest);
            level ? visit_node(level - 1, child, search) : visit_leaf(child, search);
        }
    }

    void visit_leaf(size_t number, Search &search) const {
        V squares[leaf_vectors] = {};
        const V *values = leaf(number);
        for (size_t i = 0; i < width_; ++i, values += leaf_vectors)
            for (size_t k = 0; k < leaf_vectors; ++k) {
                const V apart = values[k] - search.point[i];
                squares[k] = fma(apart, apart, squares[k]);
            }
        if (search.skips_itself && least_of(squares) == 0) {
            strike(squares, 0);
            search.skips_itself = false;
        }
        search.least = min(least_of(squares), search.least);
    }

    // Makes the first entry with this value infinite, and returns its place.
    template <size_t Count> static size_t strike(V (&values)[Count], double value) {
        unsigned equal = 0;
        for (size_t k = 0; k < Count; ++k) equal |= lane_bits(values[k] == value) << k * lanes<double>;
        const int place = __builtin_ctz(equal);
        for (size_t k = 0; k < Count; ++k)
            values[k] = lane_numbers<double>() == double(place - int(k * lanes<double>)) ? splat(infinity) : values[k];
        return size_t(place);
    }

    const size_t width_;
    const Array<V> leaves_;
    Array<V> levels_[20];  // from the leaves' parents up; enough for any number of rows
    size_t n_levels_ = 0;
};

}  // namespace

fastinv_row_tree *make_row_tree(size_t n_rows, size_t width, const double *rows) {
    return new RowTree(n_rows, width, rows);
}

}  // namespace fastinv::FASTINV_ISA
