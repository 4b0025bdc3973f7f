#include "scouting.hpp"

#include "../search/starts.hpp"
#include "aims.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

using V = Vec<float>;
using tuning::Wave;
constexpr size_t width = lanes<float>;

struct Waves {
    const Wave *first;
    size_t count;
};

Waves waves_for(const Cost &cost) {
    const auto all = [](const auto &waves) { return Waves{waves, sizeof waves / sizeof(Wave)}; };
    const bool is_folded = cost.surface == FASTINV_FOLDED;
    if (cost.kind == FASTINV_COST_OUTPUT)
        return is_folded ? all(tuning::folded_extreme_waves) : all(tuning::extreme_waves);
    if (cost.kind == FASTINV_COST_LINEAR) {
        // Among kinks, a few scouts agree too easily.
        const Waves waves = all(tuning::priced_waves);
        return cost.surface == FASTINV_SMOOTH ? waves : Waves{waves.first + 1, waves.count - 1};
    }
    if (is_folded) return all(tuning::folded_waves);
    return cost.surface == FASTINV_SMOOTH ? all(tuning::smooth_waves) : all(tuning::kinked_waves);
}

// Runs through eighths of the way from 0 to 1, in no order.
float depth_of(size_t draw) { return float(draw * 5 % 8) / 7; }

size_t pool_size(const ScoutingPlan &plan, size_t n_rows) {
    const Model<float> &model = plan.model;
    const Waves waves = waves_for(plan.cost);
    size_t most = 0;
    for (size_t k = 0; k < waves.count; ++k) most = max(most, waves.first[k].scouts[0]);
    const size_t bytes =
        4 * (2 * ScoutState<V>::own_width(model.m, model.n) + ScoutState<V>::row_width(model.m, model.n));
    return max(ceil_div(most, width) * width,
               LaneLoop<float>::capacity(model, n_rows * most, bytes, tuning::pool_scouts));
}

}  // namespace

ScoutingPlan::ScoutingPlan(const fastinv_model &spec, const Cost &cost, uint64_t seed)
    : model(spec), cost(cost), unit(model.n), shares(n_draws * model.n), directions(n_draws * model.n) {
    const size_t n = model.n;
    for (size_t i = 0; i < n; ++i) unit[i] = float(__builtin_sqrt(cost.give[i]));
    for (size_t draw = 0; draw < n_draws; ++draw) {
        float *const direction = &directions[draw * n], squares = 1e-30f;
        for (size_t i = 0; i < n; ++i) {
            // Every other draw mirrors the last, which spreads a few of them evenly.
            const float share = shares[draw * n + i] =
                draw % 2 ? 1 - shares[(draw - 1) * n + i] : uniform(seed, draw, i);
            // Nearly a normal quantile.
            direction[i] = (share - 0.5f) / __builtin_sqrtf(__builtin_sqrtf(share * (1 - share) + 1e-6f));
            squares += direction[i] * direction[i];
        }
        for (size_t i = 0; i < n; ++i) direction[i] /= __builtin_sqrtf(squares);
    }
}

Scouting::Scouting(const ScoutingPlan &plan, size_t n_rows, Arena &arena)
    : capacity(n_rows),
      plan_(plan),
      m_(plan.model.m),
      n_(plan.model.n),
      own_width_(Record::own_width(m_, n_)),
      row_width_(Record::row_width(m_, n_)),
      n_scouts_(pool_size(plan, n_rows)),
      loop_(plan.model, n_scouts_, own_width_ + row_width_, arena),
      scout_(plan.cost, m_, plan.unit.begin(), arena),
      scouts_(arena.take<float>(n_scouts_ * own_width_ + width)),
      rows_(arena.take<float>(capacity * row_width_ + width)),
      lead_points_(arena.take<float>(capacity * Findings::most_leads * n_)),
      jobs_(arena.take<Job>(n_scouts_)),
      keys_(arena.take<Mask<float>>(2 * ceil_div(n_scouts_, width))),
      ranking_(arena.take<uint32_t>(n_scouts_)),
      open_(arena.take<uint32_t>(capacity)) {}

double Scouting::refined(float value, double low, double high, double near) {
    return value <= float(low) ? low : value >= float(high) ? high : value == float(near) ? near : value;
}

Scouting::Record Scouting::record(size_t scout, size_t place) const {
    return {scouts_ + scout * own_width_, rows_ + place * row_width_, m_, n_};
}

void Scouting::explore(const Rows &rows, Findings *findings, size_t count) {
    findings_ = findings;
    for (size_t first = 0; first < count; first += width) load_rows(rows, first, min(width, count - first));
    size_t n_open = 0;
    for (size_t place = 0; place < count; ++place) {
        Findings &found = findings[place] = {findings[place].row};
        for (size_t k = 0; k < Findings::most_leads; ++k)
            found.leads[k].point = lead_points_ + (place * Findings::most_leads + k) * n_;
        set_scales(rows, place);
        if (record(0, place).scales.reach > 0) open_[n_open++] = uint32_t(place);
    }
    const Waves waves = waves_for(plan_.cost);
    for (wave_ = 0; wave_ < waves.count && n_open; ++wave_) {
        const Wave &wave = waves.first[wave_];
        size_t kept = 0;
        for (size_t first = 0, at_once = n_scouts_ / wave.scouts[0]; first < n_open; first += at_once) {
            const size_t n_racing = min(at_once, n_open - first);
            race(rows, wave, open_ + first, n_racing);
            if (rows.interrupted()) return;
            for (size_t k = 0; k < n_racing; ++k) {
                const uint32_t place = open_[first + k];
                if (!is_settled(wave, place, ranking_ + k * wave.scouts[0])) set_scales(rows, open_[kept++] = place);
            }
        }
        n_open = kept;
    }
}

void Scouting::load_rows(const Rows &rows, size_t first, size_t count) {
    const Model<float> &model = plan_.model;
    const ScoutState<V> state(loop_.state[0], loop_.state[0] + own_width_, m_, n_);
    const auto row_of = [&](size_t lane) { return findings_[first + lane].row; };
    const fastinv_per_row &near = rows.batch.near;
    load_aims(model, rows, count, row_of, 0.0f, state.aim_low, state.aim_high, state.slack);
    load_box(model, rows, count, row_of, state.low, state.high);
    for (size_t o = 0; o < m_; ++o) state.slack[o] = max(state.slack[o], splat(tuning::landed_miss / model.weights[o]));
    for (size_t i = 0; i < n_; ++i) {
        const V x = fill_lanes<float>(count, [&](size_t lane) { return model.standard(rows.x(row_of(lane), i), i); });
        state.solution[i] = clip(x, state.low[i], state.high[i]);
        state.near[i] = fill_lanes<float>(count, [&](size_t lane) {
            return near.values ? model.standard(near.values[row_of(lane) * near.stride + i], i) : 0;
        });
    }
    store_column(state.solution, count, row_width_, rows_ + first * row_width_);
}

// A nearer point lies within the best distance. For other costs, the reach is a typical distance in the box.
void Scouting::set_scales(const Rows &rows, size_t place) {
    const Record row = record(0, place);
    Findings &found = findings_[place];
    const Cost &cost = plan_.cost;
    const float *const best = found.n_leads ? found.leads[0].point : row.solution;
    float reach = 0, slope = 0;
    for (size_t i = 0; i < n_; ++i) {
        if (!(row.low[i] < row.high[i])) continue;
        const float weight = float(cost.weights[i]), move = best[i] - row.near[i], span = row.high[i] - row.low[i];
        const float most = rows.goal.tol_grows ? max(row.solution[i] * row.solution[i], 1.0f) : 1.0f;
        reach += cost.kind == FASTINV_COST_DISTANCE ? weight * move * move : min(span * span / 12, most);
        slope += weight * weight;
    }
    row.scales.reach = reach = __builtin_sqrtf(reach);
    row.scales.slope = cost.kind == FASTINV_COST_DISTANCE ? reach
                       : cost.kind == FASTINV_COST_LINEAR ? __builtin_sqrtf(slope)
                                                          : 1 / (plan_.model.weights[cost.output] * reach);
    found.scale = row.scales.slope * reach;
}

// Scout 0 goes on from the best point. At first, the next sets out from `near` or from the cheapest corner. In later
// waves, every third searches around the best point.
void Scouting::place_scout(const Record &scout, Findings &found, size_t number) const {
    const Cost &cost = plan_.cost;
    const float *const best = found.n_leads ? found.leads[0].point : scout.solution;
    const bool is_distance = cost.kind == FASTINV_COST_DISTANCE, is_ideal = wave_ == 0 && number == 1;
    for (size_t f = 0; f < own_width_; ++f) scout.point[f] = 0;
    if (number == 0)
        draw_around(scout, best, 0, 0);
    else if (wave_ && cost.surface == FASTINV_FOLDED && number % tuning::crossover_period == 0)
        draw_crossover(scout, best, found.n_drawn++);
    else if (wave_ && number % tuning::local_scout_period == 1)
        draw_around(scout, best, tuning::local_radius * (1 + 5 * depth_of(found.n_drawn)) / 6, found.n_drawn),
            ++found.n_drawn;
    else if (is_distance && is_ideal)
        draw_around(scout, scout.near, 0, 0);
    else if (is_distance)
        draw_around(scout, scout.near, 1 - tuning::deepest_start * depth_of(found.n_drawn), found.n_drawn),
            ++found.n_drawn;
    else if (cost.kind == FASTINV_COST_LINEAR && !is_ideal && found.n_drawn % tuning::inner_scout_period)
        draw_on_edge(scout, best, found.n_drawn++);
    else
        draw_in_box(scout, best, is_ideal, found.n_drawn++);
    for (size_t i = 0; i < n_; ++i)
        scout.previous[i] = scout.point[i] = clamp(scout.point[i], scout.low[i], scout.high[i]);
    constexpr size_t n_paces = sizeof tuning::first_paces / sizeof(float);
    scout.progress.pace = tuning::first_paces[(number + wave_) % n_paces] * waves_for(cost).first[wave_].pace;
    scout.progress.best_cost = scout.progress.promise = float(infinity);
}

void Scouting::draw_around(const Record &scout, const float *centre, float share_of_reach, size_t draw) const {
    const float *const direction = &plan_.directions[draw % ScoutingPlan::n_draws * n_];
    for (size_t i = 0; i < n_; ++i) {
        // An input that costs next to nothing would go anywhere.
        const float most = __builtin_fabsf(scout.solution[i] - centre[i]) + 4;
        scout.point[i] =
            centre[i] + clamp(share_of_reach * scout.scales.reach * plan_.unit[i] * direction[i], -most, most);
    }
}

// Some points stay near the centre, and some go past the faces, where extremes lie. With prices, they then move toward
// the cheapest corner until they cost no more than `best`.
void Scouting::draw_in_box(const Record &scout, const float *best, bool is_corner, size_t draw) const {
    constexpr float sizes[] = {1, 1.5, 1, 0.4, 1.2, 4, 1, 20}, mixed_sizes[] = {0.05, 0.05, 0.2, 1, 1, 1.2, 2, 20};
    constexpr size_t n_draws = ScoutingPlan::n_draws;
    const float *const shares = &plan_.shares[draw % n_draws * n_],
                       *const shifts = &plan_.shares[2 * (draw / n_draws) % n_draws * n_];
    float *const corner = scout.previous, excess = 0, saving = 1e-30f;
    for (size_t i = 0; i < n_; ++i) {
        // A loose or open box is searched near its typical inputs.
        const float spread = max(__builtin_fabsf(scout.solution[i]), 4.0f),
                    middle = clamp(0.0f, scout.low[i], scout.high[i]);
        const float from = max(scout.low[i], middle - spread), to = min(scout.high[i], middle + spread);
        const float share = shares[i] + shifts[i] - (shares[i] + shifts[i] >= 1 ? 1.5f : 0.5f);
        const float price = plan_.cost.kind == FASTINV_COST_LINEAR ? float(plan_.cost.weights[i]) : 0;
        // On folds, a peak may need some inputs at a face and others at the centre.
        const bool is_mixed = plan_.cost.surface == FASTINV_FOLDED && draw % 2;
        const float size = is_mixed ? mixed_sizes[size_t(8 * uniform(1, draw, i)) % 8] : sizes[(draw + draw / 8) % 8];
        const float point = scout.point[i] = clamp((from + to) / 2 + share * (to - from) * size, from, to);
        corner[i] = price > 0 ? from : price < 0 ? to : point;
        excess += price * (point - best[i]), saving += price * (point - corner[i]);
    }
    const float way = is_corner ? 1 : clamp(excess / saving, 0.0f, 1.0f) * min(1.0f, 1.5f * depth_of(draw + 1));
    for (size_t i = 0; i < n_; ++i) scout.point[i] += way * (corner[i] - scout.point[i]);
}

void Scouting::draw_crossover(const Record &scout, const float *best, size_t draw) const {
    draw_in_box(scout, best, false, draw);
    for (size_t i = 0; i < n_; ++i)
        if (uniform(0, draw, i) < tuning::kept_inputs) scout.point[i] = best[i];
}

// With prices, most inputs of an optimum lie at their cheap end, as in a linear program. So one input in turn takes up
// what `best` spends, and a second what is left of it.
void Scouting::draw_on_edge(const Record &scout, const float *best, size_t draw) const {
    draw_in_box(scout, best, true, draw);
    const Array<double> &prices = plan_.cost.weights;
    float budget = 0;
    for (size_t i = 0; i < n_; ++i) budget += float(prices[i]) * (best[i] - scout.point[i]);
    const size_t turn = draw - draw / tuning::inner_scout_period;
    budget *= 1 - depth_of(draw) / 2;
    const size_t inputs[] = {turn % n_, (turn + turn / n_) % n_};
    for (const size_t i : inputs) {
        if (prices[i] == 0) continue;
        const float share = i == inputs[0] && turn >= n_ ? 0.7f : 1;
        const float raised = clamp(scout.point[i] + share * budget / float(prices[i]), scout.low[i], scout.high[i]);
        budget -= float(prices[i]) * (raised - scout.point[i]), scout.point[i] = raised;
    }
}

// Leaves each row's scouts in `ranking_`, with the finalists first.
void Scouting::race(const Rows &rows, const Wave &wave, const uint32_t *places, size_t count) {
    const size_t each = wave.scouts[0];
    for (size_t scout = 0; scout < count * each; ++scout) {
        const uint32_t place = places[scout / each];
        place_scout(record(scout, place), findings_[place], scout % each), ranking_[scout] = uint32_t(scout);
    }
    for (size_t round = 0; round < Wave::n_rounds && !rows.interrupted(); ++round) {
        size_t n_jobs = 0;
        for (size_t k = 0; k < count; ++k) {
            uint32_t *const own = ranking_ + k * each;
            if (round) rank(own, wave.scouts[round - 1]);
            for (const uint32_t *scout = own; scout < own + wave.scouts[round]; ++scout)
                if (!record(*scout, 0).progress.has_ended) jobs_[n_jobs++] = {*scout, places[k]};
        }
        sweeps_ = 0, sweeps_to_return_ = wave.steps[round];
        most_sweeps_ = wave.steps[round] + (round + 1 == Wave::n_rounds ? tuning::scout_steps_for_way_back : 0);
        if (most_sweeps_) loop_.run(n_jobs, *this);
    }
}

// Sorts scouts by their promise. Each one's rank is counted, with no branch.
void Scouting::rank(uint32_t *scouts, size_t count) const {
    const size_t n_vectors = ceil_div(count, width);
    uint32_t *const ranked = reinterpret_cast<uint32_t *>(keys_ + n_vectors);
    // A key orders as the promise does, but for its last bits. Those hold its place, so no two are equal.
    for (size_t v = 0; v < n_vectors; ++v) {
        const V promises = fill_lanes<float>(
            min(width, count - v * width), [&](size_t k) { return record(scouts[v * width + k], 0).progress.promise; });
        const Mask<float> raw = (Mask<float>)promises, ordered = raw < 0 ? raw ^ INT32_MAX : raw;
        const Mask<float> places = __builtin_convertvector(lane_numbers<float>(), Mask<float>) + int(v * width);
        keys_[v] = places < int(count) ? (ordered & -int(tuning::pool_scouts)) | places : INT32_MAX;
    }
    for (size_t v = 0; v < n_vectors; ++v) {
        Mask<float> ranks{};
        for (size_t k = 0; k < count; ++k) ranks -= keys_[v] > reinterpret_cast<const int32_t *>(keys_)[k];
        for (size_t k = 0; k < min(width, count - v * width); ++k) ranked[ranks[k]] = scouts[v * width + k];
    }
    copy(ranked, count, scouts);
}

// Takes in what the wave has found.
bool Scouting::is_settled(const Wave &wave, size_t place, const uint32_t *ranking) const {
    Findings &found = findings_[place];
    if (wave_ == 0) {
        uint32_t first = ranking[0];
        for (size_t k = 1; k < wave.scouts[0]; ++k) first = min(first, ranking[k]);
        found.first_cost = record(first, place).progress.first_cost;
    }
    const float before = found.n_leads ? found.leads[0].cost : found.first_cost;
    for (size_t k = 0; k < wave.scouts[0]; ++k) {
        const Record scout = record(ranking[k], place);
        offer(scout, found), found.steps += uint32_t(scout.progress.steps);
    }
    const float best = found.n_leads ? found.leads[0].cost : before;
    const float same = tuning::same_scouted_cost * (plan_.cost.kind == FASTINV_COST_DISTANCE ? 2 * best : found.scale);
    size_t n_agreed = 0;
    for (size_t k = 0; k < wave.scouts[0]; ++k) n_agreed += record(ranking[k], place).progress.best_cost <= best + same;
    for (size_t k = 0; k < wave.scouts[Wave::n_rounds - 1]; ++k, ++found.n_finalists)
        found.n_lost += !(record(ranking[k], place).progress.best_cost < float(infinity));
    found.idle_waves = best < before - same ? 0 : found.idle_waves + 1;
    return n_agreed >= wave.quorum || found.idle_waves >= wave.patience || best <= plan_.cost.floor;
}

// Of two leads that lie close together, only the cheaper is kept.
void Scouting::offer(const Record &scout, Findings &found) const {
    const float cost = scout.progress.best_cost, close = tuning::same_lead * scout.scales.reach;
    size_t slot = min(found.n_leads, Findings::most_leads - 1);
    if (!(cost < (slot < found.n_leads ? found.leads[slot].cost : float(infinity)))) return;
    for (size_t k = 0; k < found.n_leads; ++k) {
        float squares = 0;
        for (size_t i = 0; i < n_; ++i) {
            const float apart = found.leads[k].point[i] - scout.best[i];
            squares += float(plan_.cost.stiffness[i]) * apart * apart;
        }
        if (squares > close * close) continue;
        if (found.leads[k].cost <= cost) return;
        slot = k;
        break;
    }
    found.n_leads = max(found.n_leads, slot + 1);
    Lead &lead = found.leads[slot];
    for (size_t i = 0; i < n_; ++i) lead.point[i] = scout.best[i];
    lead.cost = cost, lead.pace = scout.progress.best_pace;
    for (; slot && found.leads[slot].cost < found.leads[slot - 1].cost; --slot)
        exchange(found.leads[slot], found.leads[slot - 1]);
}

bool Scouting::begin(size_t first, size_t count, Columns<float>) {
    for (size_t at = first; at < first + count; at += width) {
        const size_t used = min(width, first + count - at);
        const float *own[width], *asked[width];
        for (size_t lane = 0; lane < width; ++lane) {
            const Job job = jobs_[at + (lane < used ? lane : 0)];
            own[lane] = scouts_ + job.scout * own_width_, asked[lane] = rows_ + job.place * row_width_;
        }
        V *const column = loop_.state[at / width];
        gather_column(own, own_width_, column), gather_column(asked, row_width_, column + own_width_);
        ScoutState<V>(column, column, m_, n_).progress.job =
            fill_lanes<float>(used, [&](size_t lane) { return jobs_[at + lane].scout; });
    }
    return false;
}

Mask<float> Scouting::advance(size_t first, size_t, const V *values) {
    V *const column = loop_.state[first / width];
    const ScoutState<V> state(column, column + own_width_, m_, n_);
    const Mask<float> has_ended = scout_(state, values, sweeps_ > sweeps_to_return_), none{};
    state.progress.has_ended = has_ended ? splat(1.0f) : V{};
    return has_ended | (none - int(sweeps_ >= most_sweeps_)) ? none : none - 1;
}

void Scouting::retire(size_t first, unsigned stopped, Mask<float>) {
    V *const column = loop_.state[first / width];
    const V numbers = ScoutState<V>(column, column, m_, n_).progress.job;
    each_lane(stopped, [&](size_t lane) {
        const float *const source = reinterpret_cast<const float *>(column) + lane;
        float *const target = scouts_ + size_t(numbers[lane]) * own_width_;
        for (size_t f = 0; f < own_width_; ++f) target[f] = source[f * width];
    });
}

}  // namespace fastinv::FASTINV_ISA
