#include "plan.hpp"

#include <algorithm>

namespace fastinv {
namespace {

template <class Part> std::unique_ptr<Part> unless_interrupted(Source &source, std::unique_ptr<Part> made) {
    return source.interrupt() && source.interrupt()->has_happened ? nullptr : std::move(made);
}

std::unique_ptr<double> read_number(Fields &fields) { return std::make_unique<double>(fields.number()); }

// For a section that begins with whether the stage suits the network.
template <class Make>
const fastinv_stage *optional_stage(const Lazy<OwnedStage> &part, Source &source, Section section, const Make &make) {
    const OwnedStage *const own = part.read(source, section, 0, [&](Fields &fields) {
        if (!fields.flag()) return std::make_unique<OwnedStage>();
        OwnedStage made = make(fields);
        return made ? std::make_unique<OwnedStage>(std::move(made)) : nullptr;
    });
    return own ? own->get() : nullptr;
}

}  // namespace

Plan::Plan(const fastinv_network &judge, TaggedFields tagged) : judge(judge), settings(tagged, judge) {
    goal_.dtype = settings.dtype;
    goal_.network = &judge;
    goal_.tol = settings.tol.data();
    goal_.low = settings.low.data();
    goal_.high = settings.high.data();
    goal_.n_constraints = settings.n_constraints();
    goal_.matrix = settings.matrix.data();
    goal_.least = settings.least.data();
    goal_.most = settings.most.data();
    if (!settings.widest_tol.empty())
        goal_.growth = {settings.tol_share.data(), settings.tol_origin.data(), settings.widest_tol.data()};
    for (const bool after_closed_form : {false, true})
        screens_[after_closed_form] = make_stage(goal_, ScreenSpec{after_closed_form});
}

const fastinv_stage *Plan::closed_form(Source &source) const {
    return closed_form_.read(source, Section::closed_form, 0,
                             [&](Fields &fields) { return read_closed_form(fields, goal_); });
}

const fastinv_stage *Plan::shaped_closed_form(Source &source) const {
    return optional_stage(shaped_closed_form_, source, Section::shaped_closed_form,
                          [&](Fields &fields) { return read_closed_form(fields, goal_); });
}

const fastinv_stage *Plan::repair(Source &source) const {
    return optional_stage(repair_, source, Section::repair, [&](Fields &fields) { return read_repair(fields, goal_); });
}

const fastinv_model *Plan::model(Source &source, ModelKind kind, fastinv_dtype dtype) const {
    const fastinv_quantity quantity = settings.jacobians == Jacobians::always ? FASTINV_JACOBIANS : FASTINV_GRADIENTS;
    const fastinv_network *const network = standard_networks_[dtype].read(
        source, Section::standard_network, 0,
        [&](Fields &fields) { return read_network(fields, judge.isa, dtype, quantity); });
    if (!network) return nullptr;
    const OwnedModel *const owned = models_[kind][dtype].construct(source, Section::model, kind, settings, *network);
    return owned ? &owned->model : nullptr;
}

const fastinv_stage *Plan::first_guess(Source &source) const {
    const fastinv_model *const own = model(source, root_model, settings.dtype);
    const Shape *const data = own ? shape(source) : nullptr;
    if (!data) return nullptr;
    return optional_stage(first_guess_, source, Section::inverse_grid, [&](Fields &fields) {
        fastinv_inverse_grid grid = read_inverse_grid(fields, settings);
        if (data->steers_points) {
            grid.shape = &data->spec;
            grid.n_seeds = data->spec.n_points;
            grid.seeds = data->spec.points;
        }
        return unless_interrupted(source, make_stage(goal_, FirstGuessSpec{*own, grid, source.interrupt()}));
    });
}

OwnedStage Plan::gradient_solver(Source &source, bool comes_closest) const {
    // A preconditioner takes eight passes for each input, and the cube of their number. So the first attempt has one
    // only if they are few, and the second only if they are not very many.
    constexpr size_t few_inputs = 64, many_inputs = 1024;
    const fastinv_model *const own = model(source, comes_closest ? closest_model : root_model, FASTINV_FLOAT32);
    const fastinv_model *const fine = comes_closest ? model(source, closest_model, FASTINV_FLOAT64) : nullptr;
    if (!own || (comes_closest && !fine)) return nullptr;
    const GradientSpec spec{*own, fine, nullptr, comes_closest ? many_inputs : few_inputs, source.interrupt()};
    return unless_interrupted(source, make_stage(goal_, spec));
}

const fastinv_stage *Plan::solver(Source &source, SolverKind kind) const {
    return solvers_[kind].get(source, [&] {
        if (kind >= root_by_gradients) return gradient_solver(source, kind == closest_by_gradients);
        const fastinv_dtype dtypes[] = {settings.dtype, FASTINV_FLOAT64, FASTINV_FLOAT32};
        const fastinv_model *const own = model(source, kind == root_solver ? root_model : closest_model, dtypes[kind]);
        return own ? make_stage(goal_, SolverSpec{*own}) : nullptr;
    });
}

const fastinv_stage *Plan::shaped_solver(Source &source) const {
    const fastinv_model *const own = model(source, root_model, settings.dtype);
    const Shape *const data = own ? shape(source) : nullptr;
    if (!data) return nullptr;
    return shaped_solver_.get(source, [&] {
        return unless_interrupted(source, make_stage(goal_, ShapedSolverSpec{*own, data->spec, source.interrupt()}));
    });
}

const fastinv_stage *Plan::prover(Source &source) const {
    return prover_.read(source, Section::prover, 0,
                        [&](Fields &fields) { return read_prover<ProverSpec>(fields, goal_); });
}

const fastinv_stage *Plan::box_tree(Source &source) const {
    return box_tree_.read(source, Section::prover, 0,
                          [&](Fields &fields) { return read_prover<BoxTreeSpec>(fields, goal_); });
}

const double *Plan::provable_distance(Source &source) const {
    return provable_distance_.read(source, Section::proof_trial, 0, read_number);
}

const fastinv_table *Plan::build_table(const Lazy<fastinv_table> &part, Source &source, size_t index) const {
    if (const fastinv_table *built = part.built()) return built;
    const fastinv_model *const own = model(source, root_model, settings.dtype);
    if (!own) return nullptr;
    return part.read(source, Section::table, index, [&](Fields &fields) {
        const size_t n = settings.n, m = settings.m;
        const bool with_jacobians = fields.flag() && &part != &bare_table_;
        const size_t count =
            fields.count(1, std::max<size_t>(64, most_table_values / (n + m + with_jacobians * n * m)));
        const double *const points = fields.array(count * n);
        const fastinv_layer keys = read_layer(fields);
        return unless_interrupted(source, make_table(*own, count, points, keys, with_jacobians, source.interrupt()));
    });
}

const fastinv_table *Plan::any_small_table(Source &source) const {
    const fastinv_table *const built = tables_[small_table].built();
    return built ? built : build_table(bare_table_, source, small_table);
}

const bool *Plan::is_hard(Source &source) const {
    return is_hard_.read(source, Section::difficulty, 0,
                         [](Fields &fields) { return std::make_unique<bool>(fields.flag()); });
}

const double *Plan::restart_threshold(Source &source) const {
    return restart_threshold_.read(source, Section::restart_threshold, 0, read_number);
}

const fastinv_network *Plan::slopes(Source &source) const {
    return slopes_.read(source, Section::network, 0, [&](Fields &fields) {
        return read_network(fields, judge.isa, FASTINV_FLOAT64, FASTINV_JACOBIANS);
    });
}

const Pricing *Plan::pricing(Source &source) const {
    const fastinv_model *const own = model(source, root_model, FASTINV_FLOAT64);
    const bool needs_rough = own && (settings.descends_by_gradients || Pricing::allows_multistart(settings));
    const fastinv_model *const rough = needs_rough ? model(source, root_model, FASTINV_FLOAT32) : nullptr;
    if (!own || (needs_rough && !rough)) return nullptr;
    return pricing_.construct(source, Section::cost, 0, settings, goal_, *own, rough);
}

const SpreadStarts *Plan::starts(Source &source, size_t count, bool are_cheap) const {
    size_t size = 0;
    while (SpreadStarts::fewest << size < count) ++size;
    const size_t index = 2 * size + are_cheap;
    return starts_[index].construct(source, Section::starts, index, (SpreadStarts::fewest << size) * settings.n);
}

const Noise *Plan::noise(Source &source) const {
    const fastinv_model *const own = model(source, output_model, FASTINV_FLOAT64);
    return own ? noise_.construct(source, Section::noise, 0, settings, goal_, *own) : nullptr;
}

const fastinv_stage *Plan::explorer(Source &source, const Projection *projection) const {
    const Lazy<fastinv_stage> &part = explorers_[bool(projection)];
    if (const fastinv_stage *built = part.built()) return built;
    const Noise *const how = noise(source);
    const fastinv_model *const own = projection ? &projection->model : model(source, output_model, FASTINV_FLOAT32);
    if (!how || !own) return nullptr;
    return part.read(source, Section::table, fit_table, [&](Fields &fields) {
        fields.flag();
        const size_t count = fields.count(1, std::max<size_t>(64, most_table_values / settings.n));
        const ExplorerSpec spec{{*own, how->spec()},
                                settings.descends_by_gradients,
                                bool(projection),
                                count,
                                fields.array(count * settings.n),
                                source.interrupt()};
        read_layer(fields);  // the keys by which a GPU looks the points up
        return unless_interrupted(source, make_stage(goal_, spec));
    });
}

const fastinv_stage *Plan::sampler(Source &source, fastinv_dtype dtype) const {
    const Lazy<fastinv_stage> &part = samplers_[dtype == FASTINV_FLOAT64];
    if (const fastinv_stage *built = part.built()) return built;
    const Noise *const how = noise(source);
    const fastinv_model *const own = model(source, output_model, dtype);
    if (!how || !own) return nullptr;
    return part.get(source, [&] { return make_stage(goal_, SamplerSpec{{*own, how->spec()}}); });
}

const size_t *Plan::fit_starts(Source &source) const {
    return fit_starts_.read(source, Section::fit_trial, 0,
                            [](Fields &fields) { return std::make_unique<size_t>(fields.count(1, 1024)); });
}

}  // namespace fastinv
