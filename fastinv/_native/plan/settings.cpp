#include "settings.hpp"

#include "../prover.hpp"

namespace fastinv {
namespace {

constexpr size_t most_effort = 1'000'000, most_starts = 10'000, most_constraints = 1 << 24;
constexpr size_t most_budget = 1'000'000'000'000;

}  // namespace

Settings::Settings(TaggedFields &tagged, const fastinv_network &judge) : n(judge.n_inputs), m(judge.n_outputs) {
    read_options(tagged);
    read_conditions(tagged);
    require(tagged.are_all_read());
    require(searches || !safeguards.any());
    require(!has_gap() || objective != Objective::callback);
    require(dtype == FASTINV_FLOAT64 || !is_discrete());
    require(!dives || (has_grid() && avoids_jacobians() && descends_by_gradients));
}

size_t Settings::n_free_inputs() const {
    size_t count = 0;
    for (size_t i = 0; i < n; ++i) count += low[i] < high[i];
    return count;
}

bool Settings::allows_box_tree() const {
    // A box takes a pass for each input and two for each output, and keeps a number for each pair of them.
    constexpr size_t most_inputs = 32, most_values = 16;
    return proof_budget >= full_units && !has_choices() && n <= most_inputs && tol.size() <= most_values;
}

void Settings::read_options(TaggedFields &tagged) {
    const auto count_or_unset = [&](const char *name, size_t least, size_t most) {
        return tagged.find(name) ? tagged[name].count(least, most) : unset;
    };
    dtype = tagged["is_float64"].flag() ? FASTINV_FLOAT64 : FASTINV_FLOAT32;
    searches = tagged["searches"].flag();
    verifies = tagged["verifies"].flag();
    max_iter = uint32_t(tagged["max_iter"].count(1, most_effort));
    restarts = count_or_unset("restarts", 0, most_effort);
    has_budget = tagged.find("proof_budget");
    proof_budget = has_budget ? tagged["proof_budget"].count(0, most_budget) : size_t(full_units);
    gap = tagged.find("gap") ? tagged["gap"].number() : __builtin_nan("");
    starts = count_or_unset("starts", 1, most_starts);
    max_changes = count_or_unset("max_changes", 0, INT32_MAX);
    seed = tagged["seed_low"].count(0, UINT32_MAX) | uint64_t(tagged["seed_high"].count(0, UINT32_MAX)) << 32;
    time_limit = tagged["time_limit"].number();
    pass_work = tagged["pass_work"].number();
    require(time_limit > 0 && pass_work >= 1);
    objective = Objective(tagged["objective"].count(0, size_t(Objective::callback)));
    is_l1 = tagged["is_l1"].flag();
    Fields *const methods = tagged.find("methods");
    jacobians = methods ? Jacobians(methods->count(1, size_t(Jacobians::never))) : Jacobians::always;
    descends_by_gradients = methods && methods->flag();
    dives = methods && methods->flag();
}

void Settings::read_conditions(TaggedFields &tagged) {
    const auto read = [&](const char *name, size_t size, std::initializer_list<Values *> arrays) {
        for (Values *each : arrays) *each = tagged[name].values(size);
    };
    const auto read_if_set = [&](const char *name, size_t size, std::initializer_list<Values *> arrays) {
        if (tagged.find(name)) read(name, size, arrays);
    };
    const size_t n_sums = tagged["n_constraints"].count(0, most_constraints);
    read("constraint_matrix", n_sums * n, {&matrix});
    read("constraint_ends", n_sums, {&least, &most});
    read("constraint_sizes", n_sums, {&sum_sizes});
    read("tol", m + n_sums, {&tol});
    read_if_set("tol_growth", m + n_sums, {&tol_share, &tol_origin, &widest_tol});
    read("box", n, {&low, &high});
    read_if_set("stated_box", n, {&stated_low, &stated_high});
    read("units", n, {&centre, &scale});
    read_if_set("steps", n, {&numerators, &denominators});
    for (size_t i = 0; i < numerators.size(); ++i) steps.push_back(is_stepped(i) ? numerators[i] / denominators[i] : 0);
    read("gains", n, {&gains});
    read_if_set("change", n, {&least_change, &most_change});

    categories = Categories(tagged["categories"], n);
    for (const size_t i : categories.inputs) require(is_stepped(i) && numerators[i] == denominators[i]);
    for (Fields *inputs = tagged.find("fixed_inputs"); inputs && !inputs->is_done();)
        fixed_inputs.push_back(inputs->count(0, n - 1));
    require(fixed_inputs.size() <= n);
    read_if_set("fixed_values", fixed_inputs.size(), {&fixed});
    safeguards.read(tagged, n, m);
}

}  // namespace fastinv
