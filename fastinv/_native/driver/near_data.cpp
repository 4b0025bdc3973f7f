#include "near_data.hpp"

namespace fastinv {
namespace {

// The first round takes one in so many of the starts, in whole vectors. A larger round spreads the picks further, and
// takes more of them far from the data.
constexpr size_t first_round_part = 4, round_multiple = 16;
// The radius is the distance to the k-th nearest of at most so many stand-ins. More steady it, and take longer.
constexpr size_t most_neighbours = 128, kth_neighbour = 4;
// A radius is unusually large beyond this many times the first round's median. More allows picks further out.
constexpr double usual_radii = 1.5;

double squared_distance(const double *a, const double *b, size_t n) {
    double squares = 0;
    for (size_t i = 0; i < n; ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
    return squares;
}

// Of the first `count` stand-ins: in the outputs, the constraints and the box, each in its own spread.
void measure_misses(const RowView &view, const TrainingSample &sample, size_t count, double *misses) {
    const Settings &settings = view.settings;
    const auto add = [=](const double *values, std::pair<double, double> ends, double weight) {
        const auto [least, most] = ends;
        if (least == -infinity && most == infinity) return;
        for (size_t k = 0; k < count; ++k) {
            const double miss = weight * (values[k] - std::min(std::max(values[k], least), most));
            misses[k] += miss * miss;
        }
    };
    std::fill_n(misses, count, 0);
    for (size_t o = 0; o < settings.m; ++o)
        add(&sample.values[o * sample.count], ends_of(settings, view.problem, 0, o), sample.weights[o]);
    for (size_t k = 0, v = settings.m; k < settings.n_constraints(); ++k, ++v)
        add(&sample.values[v * sample.count], {settings.least[k], settings.most[k]}, sample.weights[v]);
    for (size_t i = 0; i < settings.n; ++i)
        add(&sample.inputs[i * sample.count], {view.low[i], view.high[i]}, 1 / settings.scale[i]);
}

}  // namespace

StandIn nearest_stand_in(Call &call, const RowView &view) {
    // More stand-ins come nearer to a row's conditions, and each costs a few operations for an input.
    constexpr size_t most_read = 256;
    const Shape *const shape = call.plan.shape(call);
    const TrainingSample *const sample = shape && shape->spec.n_points ? call.plan.sample(call) : nullptr;
    if (!sample || !sample->count) return {};
    double misses[most_read];
    const size_t count = std::min(most_read, sample->count);
    measure_misses(view, *sample, count, misses);
    return {&sample->inputs[std::min_element(misses, misses + count) - misses], sample->count};
}

NearData::NearData(Call &call, GlobalSearch &global_search, size_t n_starts, Arena &arena)
    : Part(call),
      global_search_(global_search),
      n_starts_(n_starts),
      capacity_(1 + 2 * n_starts),
      pool_(settings_, capacity_, arena),
      ranks_(arena.take<Ranked>(TrainingSample::most)),
      misses_(arena.take<double>(TrainingSample::most)),
      starts_(arena.take<double>(n_starts * n_)),
      neighbours_(arena.take<double>(std::min(n_starts, most_neighbours) * n_)),
      points_(arena.take<double>(capacity_ * n_)),
      radii_(arena.take<double>(capacity_)),
      gaps_(arena.take<double>(capacity_)),
      x_(arena.take<double>(n_)) {}

const TrainingSample *NearData::sample() const {
    // A file that has too few starts is refused whether or not these rows would need them.
    if (!call_.job.planner && !call_.plan.starts(call_, n_starts_, false)) return nullptr;
    const TrainingSample *const sample = call_.plan.sample(call_);
    return sample && sample->count ? sample : nullptr;
}

void NearData::pick(const Problem &problem, size_t row, const Answers &picks) {
    const TrainingSample &stand_ins = *sample();
    const size_t n_rows = std::min(n_starts_, stand_ins.count);
    const size_t n_first = std::min(n_rows, (n_starts_ / first_round_part / round_multiple + 1) * round_multiple);
    pool_.copy(0, picks, 0);
    n_pooled_ = 1;
    is_cut_short_ = picks.is_cut_short[0];
    for (size_t i = 0; i < n_; ++i) points_[i] = picks.input(0, i) / settings_.scale[i];
    needs_relations_ = keeps_relations(picks, 0);

    const RowView view(call_, problem, row);
    measure_misses(view, stand_ins, stand_ins.count, misses_);
    // NaN has no place in an order.
    for (size_t k = 0; k < stand_ins.count; ++k) ranks_[k] = {misses_[k] >= 0 ? misses_[k] : infinity, k};
    take_starts(view, 0, n_first);
    n_neighbours_ = std::min(n_first, most_neighbours);
    for (size_t k = 0; k < n_neighbours_; ++k)
        for (size_t i = 0; i < n_; ++i)
            neighbours_[k * n_ + i] = stand_ins.inputs[i * stand_ins.count + ranks_[k].second] / settings_.scale[i];
    radii_[0] = radius_at(points_);
    search(problem, row, starts_, n_first);

    std::copy_n(radii_, n_pooled_, gaps_);
    std::nth_element(gaps_, gaps_ + n_pooled_ / 2, gaps_ + n_pooled_);
    const double reach = usual_radii * gaps_[n_pooled_ / 2];
    bool has_all = pick_within(reach, false, picks);
    if (!has_all && n_first < n_rows) {
        take_starts(view, n_first, n_rows);
        search(problem, row, starts_, n_rows - n_first);
        has_all = pick_within(reach, false, picks);
    }
    if (!has_all) {
        const SpreadStarts *const spread = call_.plan.starts(call_, n_starts_, false);
        if (spread) search(problem, row, spread->points.data(), n_starts_);
        pick_within(reach, true, picks);
    }
    std::fill_n(picks.is_cut_short, call_.request.count, is_cut_short_ || call_.lacked_time());
}

void NearData::take_starts(const RowView &view, size_t first, size_t end) {
    const TrainingSample &rows = *sample();
    std::partial_sort(ranks_ + first, ranks_ + end, ranks_ + rows.count);
    for (size_t k = first; k < end; ++k)
        for (size_t i = 0; i < n_; ++i)
            starts_[(k - first) * n_ + i] =
                std::min(std::max(rows.inputs[i * rows.count + ranks_[k].second], view.low[i]), view.high[i]);
}

void NearData::search(const Problem &problem, size_t row, const double *starts, size_t count) {
    const auto collect = [&](size_t, size_t, const Answers &found, size_t slot) {
        if (found.is_solved(slot) || settings_.is_discrete()) is_cut_short_ |= found.is_cut_short[slot];
        if (!found.is_solved(slot) || (needs_relations_ && !keeps_relations(found, slot))) return;
        double *const point = points_ + n_pooled_ * n_;
        for (size_t i = 0; i < n_; ++i) point[i] = found.input(slot, i) / settings_.scale[i];
        radii_[n_pooled_] = radius_at(point);
        pool_.copy(n_pooled_++, found, slot);
    };
    global_search_.from_each(problem, &row, 1, starts, count, LocalSearch::How::from_x0, true, collect);
}

bool NearData::keeps_relations(const Answers &answers, size_t slot) const {
    const Shape *const shape = call_.plan.shape(call_);
    return !shape || !shape->spec.n_relations || shape->keeps_relations(answers.read(slot, x_), settings_);
}

double NearData::radius_at(const double *point) const {
    const size_t rank = std::min(kth_neighbour, n_neighbours_);
    double nearest[kth_neighbour];
    std::fill_n(nearest, rank, infinity);
    for (size_t k = 0; k < n_neighbours_; ++k) {
        double squares = squared_distance(point, neighbours_ + k * n_, n_);
        for (size_t j = 0; j < rank && squares < nearest[rank - 1]; ++j)
            if (squares < nearest[j]) std::swap(squares, nearest[j]);
    }
    return std::sqrt(nearest[rank - 1]);
}

bool NearData::pick_within(double reach, bool has_last_resort, const Answers &picks) const {
    const double apart = call_.request.apart;
    // Within reach, a score is positive. Beyond it, the least radius scores best.
    const auto score = [&](size_t k) { return radii_[k] <= reach ? gaps_[k] / (radii_[k] + apart) : -radii_[k]; };
    for (size_t k = 0; k < n_pooled_; ++k) gaps_[k] = has_last_resort || radii_[k] <= reach ? infinity : 0;
    for (size_t pick = 1; pick < call_.request.count; ++pick) picks.clear(pick, FASTINV_STALLED);
    const auto distance = [&](size_t a, size_t b) {
        return std::sqrt(squared_distance(points_ + a * n_, points_ + b * n_, n_));
    };
    const auto is_better = [&](size_t a, size_t b) { return score(a) > score(b); };
    return pick_apart(call_.request, pool_, n_pooled_, gaps_, picks, distance, is_better);
}

}  // namespace fastinv
