#include "multistart.hpp"

#include "../search/starts.hpp"
#include "aims.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<float>;
using Bracket = Multistart::Bracket;
constexpr size_t width = lanes<float>;
// The runs that take their steps together. More keep the lanes full for longer, until they fall out of the cache.
constexpr size_t pool_runs = 1024;
// In a loose or open box, starts lie within so many deviations. Further ones would mostly saturate the units.
constexpr float typical_range = 4;

// Every field trades time against the chance of missing the best valley.
struct Budget {
    size_t first_runs, more_runs;  // later brackets have two, and then three, times `more_runs`
    size_t steps;                  // of the first round
    // No bracket follows if `quorum` runs of one reached the least cost, or if `patience` in a row have not lowered it.
    size_t quorum, patience, n_brackets;
};

// A distance confines the search to a ball, while prices have optima all over the box's edges. An extreme may be a
// narrow peak, and is asked for few rows. Kinks make a few runs agree too easily, and folds hide narrow valleys.
constexpr Budget smooth_distance{4, 5, 3, 3, 3, 4}, kinked_distance{16, 12, 3, 3, 4, 6},
    folded_distance{16, 13, 3, 6, 5, 8};
constexpr Budget smooth_prices{10, 12, 3, 5, 3, 4}, kinked_prices{32, 18, 3, 5, 3, 4};
constexpr Budget extreme{64, 48, 4, 12, 4, 5}, folded_extreme{256, 96, 7, 64, 9, 11};

const Budget &budget_for(const Cost &cost) {
    const bool is_smooth = cost.surface == FASTINV_SMOOTH, is_folded = cost.surface == FASTINV_FOLDED;
    if (cost.kind == FASTINV_COST_OUTPUT) return is_folded ? folded_extreme : extreme;
    if (cost.kind == FASTINV_COST_LINEAR) return is_smooth ? smooth_prices : kinked_prices;
    return is_smooth ? smooth_distance : is_folded ? folded_distance : kinked_distance;
}

// On folds, every other bracket looks for valleys so narrow that a usual first step would pass over them.
bool is_fine(const Cost &cost, size_t number) { return cost.surface == FASTINV_FOLDED && number % 2; }

Bracket bracket_for(const Cost &cost, size_t number) {
    // Only a start close by will climb a narrow peak, so this bracket trades steps for starts.
    constexpr Bracket broad{{pool_runs, 128, 16}, {2, 8, 24}};
    // More finalists than this would only confirm each other.
    constexpr size_t most_finalists = 16;
    if (cost.kind == FASTINV_COST_OUTPUT && is_fine(cost, number)) return broad;
    const Budget &budget = budget_for(cost);
    const size_t growth = min<size_t>(number, 2), steps = budget.steps + growth;
    const size_t runs = number ? (1 + growth) * budget.more_runs : budget.first_runs;
    const size_t finalists = min(max(runs / 4, budget.quorum), most_finalists);
    return {{runs, clamp(runs / 2, finalists, 4 * finalists), finalists}, {steps, steps, 3 * steps}};
}

// Goes through eighths of the way from 0 to 1, in no order.
float depth_of(size_t draw) { return float(draw * 5 % 8) / 7; }

size_t pool_size(const Model<float> &model, const Cost &cost, size_t n_rows) {
    size_t most = 0;
    for (size_t k = 0; k < budget_for(cost).n_brackets; ++k) most = max(most, bracket_for(cost, k).runs[0]);
    const size_t bytes =
        4 * (2 * SpectralState<V>::own_width(model.m, model.n) + SpectralState<V>::row_width(model.m, model.n));
    return max(ceil_div(most, width) * width, LaneLoop<float>::capacity(model, n_rows * most, bytes, pool_runs));
}

}  // namespace

MultistartPlan::MultistartPlan(const fastinv_model &spec, uint64_t seed)
    : model(spec), shares(n_draws * model.n), directions(n_draws * model.n) {
    const size_t n = model.n;
    for (size_t draw = 0; draw < n_draws; ++draw) {
        float *const direction = &directions[draw * n], squares = 1e-30f;
        for (size_t i = 0; i < n; ++i) {
            // Every other draw mirrors the last, which spreads a few of them evenly.
            const float share = draw % 2 ? 1 - shares[(draw - 1) * n + i] : uniform(seed, draw, i);
            shares[draw * n + i] = share;
            // This is nearly a normal quantile, so all directions are about as likely.
            direction[i] = (share - 0.5f) / __builtin_sqrtf(__builtin_sqrtf(share * (1 - share) + 1e-6f));
            squares += direction[i] * direction[i];
        }
        for (size_t i = 0; i < n; ++i) direction[i] /= __builtin_sqrtf(squares);
    }
}

Multistart::Multistart(const MultistartPlan &plan, const Cost &cost, size_t n_rows, Arena &arena)
    : plan_(plan),
      model_(plan.model),
      cost_(cost),
      m_(model_.m),
      n_(model_.n),
      own_width_(Record::own_width(m_, n_)),
      row_width_(Record::row_width(m_, n_)),
      n_runs_(pool_size(model_, cost, n_rows)),
      loop_(model_, n_runs_, own_width_ + row_width_, arena),
      method_(cost, m_, model_.weights.begin(), arena),
      runs_(arena.take<float>(n_runs_ * own_width_ + width)),
      rows_(arena.take<float>(n_rows * row_width_ + width)),
      candidate_points_(arena.take<float>(n_rows * Findings::most_candidates * n_)),
      jobs_(arena.take<Job>(n_runs_)),
      merits_(arena.take<float>(n_runs_)),
      unsorted_(arena.take<uint32_t>(n_runs_)),
      ranking_(arena.take<uint32_t>(n_runs_)),
      open_(arena.take<uint32_t>(n_rows)) {}

Multistart::Record Multistart::record(size_t run, size_t place) const {
    return {runs_ + run * own_width_, rows_ + place * row_width_, m_, n_};
}

void Multistart::explore(const Rows &rows, Findings *findings, size_t count) {
    findings_ = findings;
    for (size_t first = 0; first < count; first += width) load_rows(rows, first, min(width, count - first));
    size_t n_open = 0;
    for (size_t place = 0; place < count; ++place) {
        Findings &found = findings[place];
        for (size_t k = 0; k < Findings::most_candidates; ++k)
            found.candidates[k].point = candidate_points_ + (place * Findings::most_candidates + k) * n_;
        set_scales(rows, place);
        if (record(0, place).scales.reach > 0) open_[n_open++] = uint32_t(place);
    }
    for (bracket_ = 0; bracket_ < budget_for(cost_).n_brackets && n_open; ++bracket_) {
        const Bracket bracket = bracket_for(cost_, bracket_);
        size_t kept = 0;
        for (size_t first = 0, at_once = n_runs_ / bracket.runs[0]; first < n_open; first += at_once) {
            const size_t n_racing = min(at_once, n_open - first);
            race(rows, bracket, open_ + first, n_racing);
            if (rows.interrupted()) return;
            for (size_t k = 0; k < n_racing; ++k) {
                const uint32_t place = open_[first + k];
                if (collect(bracket, place, k * bracket.runs[0])) continue;
                set_scales(rows, place);
                open_[kept++] = place;
            }
        }
        n_open = kept;
    }
}

void Multistart::load_rows(const Rows &rows, size_t first, size_t count) {
    // A run meets an output within this share of its spread, if that is more than tol. Less would take further steps.
    constexpr float rough_tol = 1e-4f;
    const SpectralState<V> state(loop_.state[0], loop_.state[0] + own_width_, m_, n_);
    const auto row_of = [&](size_t lane) { return findings_[first + lane].row; };
    load_solved(model_, rows, count, row_of, state, state.solution);
    for (size_t o = 0; o < m_; ++o) state.slack[o] = max(state.slack[o], splat(rough_tol / model_.weights[o]));
    store_column(state.solution, count, row_width_, rows_ + first * row_width_);
}

// A nearer point lies within the best distance. For other costs, the reach is a typical distance in the box.
void Multistart::set_scales(const Rows &rows, size_t place) {
    const Record row = record(0, place);
    const Findings &found = findings_[place];
    const float *const best = found.n_candidates ? found.candidates[0].point : row.solution;
    float reach = 0, slope = 0;
    for (size_t i = 0; i < n_; ++i) {
        if (!(row.low[i] < row.high[i])) continue;
        const float weight = float(cost_.weights[i]), move = best[i] - row.near[i], span = row.high[i] - row.low[i];
        const float most = rows.goal.tol_grows ? max(row.solution[i] * row.solution[i], 1.0f) : 1.0f;
        reach += cost_.is_distance() ? weight * move * move : min(span * span / 12, most);
        slope += weight * weight;
    }
    row.scales.reach = reach = __builtin_sqrtf(reach);
    row.scales.slope = cost_.is_distance()                 ? reach
                       : cost_.kind == FASTINV_COST_LINEAR ? __builtin_sqrtf(slope)
                                                           : 1 / (model_.weights[cost_.output] * reach);
}

// Run 0 goes on from the best point. In the first bracket, run 1 starts where the cost alone would be least.
void Multistart::place_start(const Record &run, Findings &found, size_t number) const {
    // After the first bracket, every so many runs one refines the best valley, within this share of the reach. The
    // more there are, the sooner the runs agree, and the fewer other valleys are seen.
    constexpr size_t local_period = 3;
    constexpr float local_radius = 0.6f;
    // Around `near`, starts lie at least this share of the reach out. Nearer ones mostly end in the same valley.
    constexpr float least_radius = 0.4f;
    // First steps are these shares of the reach in turn, and so much shorter in a fine bracket. Long ones pass over
    // shallow valleys, and short ones find narrow ones.
    constexpr float first_steps[4] = {0.1f, 0.3f, 0.15f, 0.05f}, fine_share = 0.2f;
    const float *const best = found.n_candidates ? found.candidates[0].point : run.solution;
    const bool is_ideal = bracket_ == 0 && number == 1 && cost_.kind != FASTINV_COST_OUTPUT;
    const size_t draw = number == 0 || (is_ideal && cost_.is_distance()) ? 0 : found.n_drawn++;
    for (size_t f = 0; f < own_width_; ++f) run.point[f] = 0;
    if (number == 0)
        copy(best, n_, run.point);
    else if (is_ideal)
        cost_.is_distance() ? copy(run.near, n_, run.point) : draw_in_box(run, true, draw);
    else if (bracket_ && number % local_period == 1)
        draw_around(run, best, local_radius * (1 + 5 * depth_of(draw)) / 6, draw);
    else if (cost_.is_distance())
        draw_around(run, run.near, 1 - (1 - least_radius) * depth_of(draw), draw);
    else if (cost_.kind == FASTINV_COST_LINEAR)
        draw_on_edge(run, best, draw);
    else
        draw_in_box(run, false, draw);
    for (size_t i = 0; i < n_; ++i) run.previous[i] = run.point[i] = clamp(run.point[i], run.low[i], run.high[i]);
    run.progress.step_size = first_steps[(number + bracket_) % 4] * (is_fine(cost_, bracket_) ? fine_share : 1);
    run.progress.best_cost = run.progress.best_merit = float(infinity);
}

void Multistart::draw_around(const Record &run, const float *centre, float share_of_reach, size_t draw) const {
    const float *const direction = &plan_.directions[draw % MultistartPlan::n_draws * n_];
    const float length = share_of_reach * run.scales.reach;
    for (size_t i = 0; i < n_; ++i) {
        // An input that costs next to nothing would go anywhere.
        const float most = __builtin_fabsf(run.solution[i] - centre[i]) + typical_range;
        run.point[i] = centre[i] + clamp(length * cost_.unit[i] * direction[i], -most, most);
    }
}

// At the cheapest corner, only the inputs without a price are drawn.
void Multistart::draw_in_box(const Record &run, bool is_corner, size_t draw) const {
    // Extremes often lie on faces, so draws are stretched past them by these factors in turn. On folds, a peak may need
    // some inputs on a face and others at the centre, so every other draw has a factor for each input. Both leave fewer
    // starts that are spread evenly.
    constexpr float stretches[8] = {1, 1.5, 1, 0.4, 1.2, 4, 1, 20},
                    own_stretches[8] = {0.05, 0.05, 0.2, 1, 1, 1.2, 2, 20};
    // Each pass through the draws is shifted around the cube by another of them.
    constexpr size_t n_draws = MultistartPlan::n_draws;
    const float *const shares = &plan_.shares[draw % n_draws * n_];
    const float *const shifts = &plan_.shares[2 * (draw / n_draws) % n_draws * n_];
    const bool is_mixed = cost_.surface == FASTINV_FOLDED && draw % 2;
    for (size_t i = 0; i < n_; ++i) {
        const float range = max(__builtin_fabsf(run.solution[i]), typical_range);
        const float middle = clamp(0.0f, run.low[i], run.high[i]);
        const float from = max(run.low[i], middle - range), to = min(run.high[i], middle + range);
        if (is_corner && cost_.weights[i] != 0) {
            run.point[i] = cost_.weights[i] > 0 ? from : to;
            continue;
        }
        const float stretch =
            is_mixed ? own_stretches[size_t(8 * uniform(1, draw, i))] : stretches[(draw + draw / 8) % 8];
        const float share = shares[i] + shifts[i] - (shares[i] + shifts[i] >= 1 ? 1.5f : 0.5f);
        run.point[i] = clamp((from + to) / 2 + share * (to - from) * stretch, from, to);
    }
}

// With prices, most inputs of an optimum lie at their cheap end, as in a linear program. So one input in turn takes up
// what `best` spends, and a second what is left of it.
void Multistart::draw_on_edge(const Record &run, const float *best, size_t draw) const {
    // Every so many starts, one lies anywhere in the box instead, for the optima that need many inputs.
    constexpr size_t inner_period = 4;
    // Once each input has had its turn, the first takes only this share, so that the start lies on a face.
    constexpr float first_share = 0.7f;
    draw_in_box(run, draw % inner_period != 0, draw);
    if (draw % inner_period == 0) return;
    const Array<double> &prices = cost_.weights;
    float budget = 0;
    for (size_t i = 0; i < n_; ++i) budget += float(prices[i]) * (best[i] - run.point[i]);
    const size_t turn = draw - draw / inner_period;
    budget *= 1 - depth_of(draw) / 2;
    const size_t inputs[] = {turn % n_, (turn + turn / n_) % n_};
    for (const size_t i : inputs) {
        if (prices[i] == 0) continue;
        const float share = i == inputs[0] && turn >= n_ ? first_share : 1;
        const float raised = clamp(run.point[i] + share * budget / float(prices[i]), run.low[i], run.high[i]);
        budget -= float(prices[i]) * (raised - run.point[i]);
        run.point[i] = raised;
    }
}

// Leaves each row's runs in `ranking_`, with the finalists first.
void Multistart::race(const Rows &rows, const Bracket &bracket, const uint32_t *places, size_t count) {
    // The finalists end with so many steps that only restore feasibility. With fewer, more of them are lost.
    constexpr size_t restoration_steps = 4;
    const size_t each = bracket.runs[0];
    for (size_t run = 0; run < count * each; ++run) {
        const uint32_t place = places[run / each];
        place_start(record(run, place), findings_[place], run % each);
        ranking_[run] = uint32_t(run);
    }
    for (size_t round = 0; round < Bracket::n_rounds && !rows.interrupted(); ++round) {
        size_t n_jobs = 0;
        for (size_t k = 0; k < count; ++k) {
            uint32_t *const own = ranking_ + k * each;
            if (round) rank(own, bracket.runs[round - 1]);
            for (const uint32_t *run = own; run < own + bracket.runs[round]; ++run)
                if (!record(*run, 0).progress.has_ended) jobs_[n_jobs++] = {*run, places[k]};
        }
        sweeps_ = 0;
        downhill_sweeps_ = bracket.steps[round];
        most_sweeps_ = bracket.steps[round] + (round + 1 == Bracket::n_rounds ? restoration_steps : 0);
        loop_.run(n_jobs, *this);
    }
}

// Sorts runs by their best merit. Counting each one's rank needs no branch, which is quicker than a sort at these
// sizes.
void Multistart::rank(uint32_t *runs, size_t count) const {
    copy(runs, count, unsorted_);
    for (size_t k = 0; k < count; ++k) merits_[k] = record(runs[k], 0).progress.best_merit;
    for (int k = 0, n = int(count); k < n; ++k) {
        int n_ahead = 0;
        for (int j = 0; j < n; ++j) n_ahead += (merits_[j] < merits_[k]) | ((merits_[j] == merits_[k]) & (j < k));
        runs[n_ahead] = unsorted_[k];
    }
}

// Takes in what a row's bracket has found. Returns whether the row needs no further one.
bool Multistart::collect(const Bracket &bracket, size_t place, size_t first_run) const {
    // Costs agree within this share of their scale. A larger share ends sooner, and overlooks larger gains.
    constexpr float same_cost = 3e-3f;
    Findings &found = findings_[place];
    const uint32_t *const ranking = ranking_ + first_run;
    if (bracket_ == 0) found.cost = record(first_run, place).progress.first_cost;
    const float before = found.n_candidates ? found.candidates[0].cost : float(found.cost);
    for (size_t k = 0; k < bracket.runs[0]; ++k) {
        const Record run = record(ranking[k], place);
        offer(run, found);
        found.steps += uint32_t(run.progress.steps);
    }
    const Record::Scales &scales = record(0, place).scales;
    const float best = found.n_candidates ? found.candidates[0].cost : before;
    const float same = same_cost * (cost_.is_distance() ? 2 * best : scales.slope * scales.reach);
    size_t n_agreed = 0;
    for (size_t k = 0; k < bracket.runs[0]; ++k)
        n_agreed += record(ranking[k], place).progress.best_cost <= best + same;
    for (size_t k = 0; k < bracket.runs[Bracket::n_rounds - 1]; ++k, ++found.n_finalists)
        found.n_lost += !(record(ranking[k], place).progress.best_cost < float(infinity));
    found.idle_brackets = best < before - same ? 0 : found.idle_brackets + 1;
    const Budget &budget = budget_for(cost_);
    return n_agreed >= budget.quorum || found.idle_brackets >= budget.patience || best <= cost_.floor;
}

// Of two candidates that lie close together, only the cheaper is kept.
void Multistart::offer(const Record &run, Findings &found) const {
    // As a share of the reach. A smaller one would fill the slots from one valley.
    constexpr float same_point = 0.05f;
    const float cost = run.progress.best_cost, close = same_point * run.scales.reach;
    size_t slot = min(found.n_candidates, Findings::most_candidates - 1);
    if (!(cost < (slot < found.n_candidates ? found.candidates[slot].cost : float(infinity)))) return;
    for (size_t k = 0; k < found.n_candidates; ++k) {
        float squares = 0;
        for (size_t i = 0; i < n_; ++i) {
            const float apart = found.candidates[k].point[i] - run.best[i];
            squares += float(cost_.curvature[i]) * apart * apart;
        }
        if (squares > close * close) continue;
        if (found.candidates[k].cost <= cost) return;
        slot = k;
        break;
    }
    found.n_candidates = max(found.n_candidates, slot + 1);
    Findings::Candidate &candidate = found.candidates[slot];
    copy(run.best, n_, candidate.point);
    candidate.cost = cost;
    candidate.step_size = run.progress.best_step_size;
    for (; slot && found.candidates[slot].cost < found.candidates[slot - 1].cost; --slot)
        exchange(found.candidates[slot], found.candidates[slot - 1]);
}

bool Multistart::begin(size_t first, size_t count, V *) {
    const float *own[width], *asked[width];
    for (size_t lane = 0; lane < width; ++lane) {
        const Job job = jobs_[first + (lane < count ? lane : 0)];
        own[lane] = runs_ + job.run * own_width_;
        asked[lane] = rows_ + job.place * row_width_;
    }
    V *const column = loop_.state[first / width];
    gather_column(own, own_width_, column);
    gather_column(asked, row_width_, column + own_width_);
    SpectralState<V>(column, column, m_, n_).progress.job =
        fill_lanes<float>(count, [&](size_t lane) { return jobs_[first + lane].run; });
    return false;
}

bool Multistart::prepare(size_t) {
    ++sweeps_;
    return true;
}

Mask<float> Multistart::advance(size_t first, size_t, const V *values) {
    V *const column = loop_.state[first / width];
    const SpectralState<V> state(column, column + own_width_, m_, n_);
    const Mask<float> has_ended = method_(state, values, sweeps_ > downhill_sweeps_), none{};
    state.progress.has_ended = has_ended ? splat(1.0f) : V{};
    return has_ended | (none - int(sweeps_ >= most_sweeps_)) ? none : none - 1;
}

void Multistart::retire(size_t first, unsigned stopped, Mask<float>) {
    V *const column = loop_.state[first / width];
    const V numbers = SpectralState<V>(column, column, m_, n_).progress.job;
    each_lane(stopped,
              [&](size_t lane) { store_lane(column, lane, own_width_, runs_ + size_t(numbers[lane]) * own_width_); });
}

}  // namespace fastinv::FASTINV_ISA
