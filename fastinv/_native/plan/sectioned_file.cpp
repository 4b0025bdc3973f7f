// A plan file of version 2 or 3: a pool of arrays, then sections whose fields are numbers of arrays in the pool.
// Version 3 adds tags to the settings, a share for each margin, and the sections from the data's shape on.
#include <map>

#include "file.hpp"

namespace fastinv {
namespace {

constexpr size_t most_index = 2 * SpreadStarts::n_sizes;

// Those of one role.
class Sections final : public Source {
  public:
    void add(Section section, size_t index, std::vector<fastinv_field> fields) {
        require(all_.emplace(std::pair(section, index), std::move(fields)).second);
    }

    bool is_empty() const { return all_.empty(); }

    std::optional<Fields> section(Section section, size_t index) override {
        const auto found = all_.find({section, index});
        if (found == all_.end()) throw FASTINV_DAMAGED_PLAN;
        return Fields(found->second.data(), found->second.size());
    }

    void fail(fastinv_error error) override { throw error; }
    fastinv_interrupt *interrupt() override { return nullptr; }

    // Now, so that running the plan never allocates.
    void build_all(const Plan &plan) {
        static constexpr double no_points = 0, unrehearsed_starts = 8;
        for (const Section section : {Section::shape, Section::boundary, Section::projection})
            all_.try_emplace({section, 0}, std::vector<fastinv_field>{{&no_points, 1}});
        all_.try_emplace({Section::fit_trial, 0}, std::vector<fastinv_field>{{&unrehearsed_starts, 1}});
        for (const auto &entry : all_) build(plan, entry.first.first, entry.first.second);
    }

  private:
    void build(const Plan &plan, Section section, size_t index) {
        if (section == Section::network && plan.settings.ranks_changes()) plan.slopes(*this);
        if (section == Section::shortcut) plan.shortcut(*this);
        if (section == Section::closed_form) plan.closed_form(*this);
        if (section == Section::repair) plan.repair(*this);
        if (section == Section::model && index == root_model) plan.solver(*this, root_solver);
        if (section == Section::model && index == closest_model)
            for (const SolverKind kind : {closest_solver, rough_solver}) plan.solver(*this, kind);
        if (section == Section::model && index == closest_model && plan.settings.jacobians != Jacobians::always)
            for (const SolverKind kind : {root_by_gradients, closest_by_gradients}) plan.solver(*this, kind);
        if (section == Section::boundary) plan.boundary(*this);
        if (section == Section::proof_trial) plan.provable_distance(*this);
        if (section == Section::table && index < fit_table) plan.table(*this, index);
        if (section == Section::inverse_grid) plan.first_guess(*this);
        if (section == Section::difficulty) plan.is_hard(*this);
        if (section == Section::restart_threshold) plan.restart_threshold(*this);
        if (section == Section::prover) plan.prover(*this);
        if (section == Section::prover && plan.settings.allows_box_tree()) plan.box_tree(*this);
        if (section == Section::extremes) plan.extremes(*this);
        if (section == Section::margin) plan.margin(*this);
        if (section == Section::cost) plan.pricing(*this);
        if (section == Section::starts) plan.starts(*this, SpreadStarts::fewest << index / 2, index % 2);
        if (section == Section::noise) {
            plan.explorer(*this, nullptr);
            for (const fastinv_dtype dtype : {FASTINV_FLOAT32, FASTINV_FLOAT64}) plan.sampler(*this, dtype);
            if (plan.projection(*this)->width) plan.explorer(*this, plan.projection(*this));
        }
        if (section == Section::fit_trial) plan.fit_starts(*this);
        if (section == Section::sample) plan.sample(*this);
        if (section == Section::shape && plan.shape(*this)->spec.n_points) plan.shaped_solver(*this);
        if (section == Section::shaped_closed_form) plan.shaped_closed_form(*this);
    }

    std::map<std::pair<Section, size_t>, std::vector<fastinv_field>> all_;
};

OwnedNetwork network_of(Sections &sections, NetworkKind kind, const fastinv_isa *isa, fastinv_dtype dtype) {
    Fields fields = *sections.section(Section::network, kind);
    return read_network(fields, isa, dtype, FASTINV_VALUES);
}

}  // namespace

void read_sections(Body body, size_t version, const fastinv_isa *isa, fastinv_plan &file) {
    std::vector<fastinv_field> pool(body.index(body.left()));
    for (fastinv_field &array : pool) {
        array.size = body.index(body.left());
        array.values = body.unchecked(array.size);
    }
    Sections roles[fastinv_plan::n_roles];
    while (body.left()) {
        Sections &role = roles[body.index(fastinv_plan::n_roles)];
        const Section section = Section(body.index(size_t(Section::count)));
        const size_t index = body.index(most_index);
        std::vector<fastinv_field> fields(body.index(body.left()));
        for (fastinv_field &field : fields) field = pool[body.index(pool.size())];
        role.add(section, index, std::move(fields));
    }

    if (!roles[fastinv_plan::controls].is_empty()) {
        TaggedFields tagged(*roles[fastinv_plan::controls].section(Section::settings, 0));
        Fields network = tagged["network"];
        file.forward = read_network(network, isa, FASTINV_FLOAT64, FASTINV_VALUES);
        file.control = std::make_unique<ControlPlan>(std::move(tagged), *file.forward);
        file.tol.resize(file.forward->n_outputs);
        return;
    }
    for (size_t role = 0; role < fastinv_plan::controls; ++role) {
        if (role != fastinv_plan::inverts && roles[role].is_empty()) continue;
        file.judges[role] = network_of(roles[role], searched_network, isa, FASTINV_FLOAT64);
        const Fields fields = *roles[role].section(Section::settings, 0);
        file.plans[role] = std::make_unique<Plan>(*file.judges[role],
                                                  version == 2 ? tag_version_2_settings(fields) : TaggedFields(fields));
        const Settings &own = file.plans[role]->settings, &first = file.plans[fastinv_plan::inverts]->settings;
        require(own.n == first.n && own.m == first.m &&
                (role == fastinv_plan::inverts || !(own.safeguards.any() || first.safeguards.any())) &&
                own.dtype == (role >= fastinv_plan::fits ? FASTINV_FLOAT64 : first.dtype));
        roles[role].build_all(*file.plans[role]);
    }
    const Settings &settings = file.plans[fastinv_plan::inverts]->settings;
    file.forward = network_of(roles[fastinv_plan::inverts], asked_network, isa, settings.dtype);
    require(file.forward->n_inputs == settings.n && file.forward->n_outputs == settings.m_asked());
    file.tol = settings.widest_tol.empty() ? settings.tol : settings.widest_tol;
}

}  // namespace fastinv
