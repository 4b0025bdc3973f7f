// The order of the stages, and their budgets. To add a stage or move one, edit the function that lists it here.
#include "strategy.hpp"

#include <algorithm>
#include <limits>

#include "../prover.hpp"
#include "call.hpp"

namespace fastinv {

class Strategy::Writer {
    using Rows = Stage::Rows;

    // How far an attempt's first step may go, in standardised inputs, and how many steps without progress end it. Bold
    // attempts finish easy rows soonest. Careful, patient and persistent ones find the roots that those jump over.
    // Hasty ones give up on a valley that sinks slowly, for a third fewer steps.
    struct Pace {
        double radius;
        uint32_t patience;
    };
    static constexpr Pace bold{2, 5}, usual{1, 5}, careful{0.5, 5}, patient{0.25, 10}, persistent{0.35, 10},
        hasty{1, 2};

    // Attempts on a row: those that solve nearly all; then in all, on a network that proves easy or hard. More solve
    // rarer rows, and delay each row that has no answer.
    static constexpr uint32_t early_attempts = 4, easy_attempts = 25, hard_attempts = 400;
    // One in so many ranked starts is a random point. Those make up for a table that misses a row's region, and waste
    // attempts once the table has been drawn around the hard rows.
    static constexpr uint32_t often_random = 4, seldom_random = 16;
    // Random starts for the closest point, where the plan's own do not serve. More find narrower valleys.
    static constexpr uint32_t closest_attempts = 32;
    // A row stops once so many of them have ended at its least distance. More would miss a narrow valley less often.
    static constexpr uint32_t quorum = 5;
    // A descent ends on gains below this share of its cost. A rough one need only tell which valley is the deepest. The
    // fine one goes on in that, and needs the patience to learn a ReLU's kinks.
    struct Descent {
        Pace pace;
        double precision;
    };
    static constexpr Descent rough{{2, 3}, 1e-2}, fine{{0.25, 10}, 1e-4};
    // A search by gradients ends once so many steps have not gained this share of its squares. A hasty one soon hands
    // over to the preconditioner. A patient one must tell a slow way to a root from the floor of a valley.
    struct Gains {
        double precision;
        uint32_t patience;
    };
    static constexpr Gains hasty_gradients{0.5, 4}, patient_gradients{1e-3, 10};
    // Within this share of tol a miss costs nothing, in the last search. The rest is room for rounding.
    static constexpr double dead_zone = 0.98;
    // A few boxes rule out the targets that are far out, before the large table is planned. More delay the others.
    static constexpr size_t few_boxes = 4;

  public:
    Writer(const Call &call, Strategy &strategy)
        : call_(call),
          settings_(call.settings),
          strategy_(strategy),
          has_restarts_(settings_.restarts != Settings::unset),
          most_attempts_(has_restarts_ ? uint32_t(1 + settings_.restarts) : hard_attempts),
          has_points_(call.request.targets && !settings_.safeguards.any()),
          may_follow_data_(!call.job.partial_run && !call.has_cost(call.request.near.values)) {
        next_.effort = FASTINV_GLANCE;
        next_.search.n_attempts = 1;
        next_.search.random_every = often_random;
        next_.search.within = infinity;
        next_.search.max_iter = settings_.max_iter;
        next_.search.seed = settings_.seed;
    }

    void request() {
        // A search begins as it would without steps. So planning learns without them, and a proof may need that box.
        const fastinv_partial_run part = call_.job.partial_run;
        const bool ignores_steps = part == FASTINV_EARLY_ATTEMPTS || part == FASTINV_EASY_ATTEMPTS ||
                                   part == FASTINV_ROUGH_DESCENT || part == FASTINV_WIDE_PROOF;
        if (call_.has_near() || call_.n_fixed || (ignores_steps ? settings_.has_categories() : settings_.has_grid()))
            add(Method::build_box, "build each row's box", Rows::all);
        if (settings_.safeguards.any()) add(Method::add_hidden_outputs, "add the safeguards' outputs", Rows::all);
        // The stages of a fit have one order, which fitting.cpp holds.
        if (call_.is_fit()) return;
        if (part) return partial_run(part);
        if (!settings_.searches) return only_closed_form(!settings_.verifies);

        const Objective objective = call_.objective(call_.has_near());
        const bool has_cost = objective != Objective::none;
        const bool has_input_error = settings_.safeguards.has_input_error();
        if (settings_.max_changes != Settings::unset)
            add(Method::limit_changes, "choose the inputs to change", Rows::all);
        if (settings_.has_categories() && !settings_.dives)
            add(Method::choose_levels, "choose the categories' levels", Rows::all);
        presolve();
        call_.job.only_proves ? only_proofs() : whole_search();
        if (has_cost) add(Method::descend, "descent on the cost", Rows::solved);
        if (has_input_error) add(Method::back_off, "back off for the input error", Rows::solved);
        // From the closed form, one step lands on the nearest point in the first layer's null space.
        if (objective == Objective::distance && has_points_ && settings_.starts == Settings::unset)
            add(Method::multistart, "descent from the closed form or its repair", Rows::solved).when(closed_form_helps);
        // The descent by gradients has further starts of its own, and only for an extreme.
        const bool has_one_start =
            settings_.descends_by_gradients && settings_.starts == Settings::unset && objective != Objective::extreme;
        if (has_cost && settings_.starts != 1 && !has_one_start)
            add(Method::multistart, "multistart on the cost", Rows::solved);
        if (settings_.dives) add(Method::dive, "relax and round, by diving", Rows::all);
        if (settings_.has_grid()) add(Method::round_to_steps, "round to the steps", Rows::solved);
        if (call_.request.task == FASTINV_SEVERAL) add(Method::pick_several, "pick several inverses", Rows::solved);
        if (!settings_.avoids_jacobians() || settings_.has_budget || settings_.has_gap()) branch_and_bound();
        if (has_input_error) add(Method::guarantee, "prover, within the input error", Rows::solved);
    }

    void short_search(Search search) {
        screen();
        if (settings_.avoids_jacobians()) return short_search_by_gradients(search);
        switch (search) {
            case Search::from_x0:
                along_data_from_x0(false);
                from_x0();
                finish();
                return;
            case Search::warm_start:
                along_data_from_x0(true);
                from_x0().unless(data_has_relations);
                finish().unless(data_has_relations);
                return;
            case Search::early:
            case Search::early_or_closest:
                along_data(false);
                first_attempt();
                further_early_attempts();
                if (search == Search::early_or_closest) come_closest(Rows::unsolved_or_unreachable, infinity, usual);
                return;
            case Search::decide:
                first_attempt();
                further_early_attempts();
                prove(quick_boxes);
                if (has_long_proofs()) add(Method::prove_for_all_rows, "prover, branch and bound");
                if (most_attempts_ > early_attempts) later_attempts(most_attempts_);
                return closest_point(Rows::unsolved);
            case Search::closest_from_x0:
                descend("closest point, from x0", FASTINV_FROM_X0, rough, Rows::unsolved);
                return polish(Rows::unsolved);
            case Search::closest_point:
                first_attempt();
                from_random(Rows::unsolved).search.quorum = 0;
                return polish(Rows::unsolved);
        }
    }

  private:
    // Searching and proving take turns, with growing effort, since a row that is left may need either.
    void whole_search() {
        const bool may_set_aside = !has_restarts_ && !is_for_verdicts();

        has_points_ ? direct_methods() : void(screen());
        if (settings_.avoids_jacobians()) return whole_search_by_gradients();
        rule_out(may_set_aside).unless(has_x0);
        along_data(true);
        if (settings_.jacobians == Jacobians::after_gradients) {
            first_by_gradients();
            go_on_by_gradients();
        }
        first_attempt();

        next_.effort = FASTINV_EARLY;
        // A row's own start also leads to its closest point, so that was tried first.
        rule_out(may_set_aside).when(has_x0);
        further_early_attempts();
        if (has_plain_points()) return missed_points();
        prove(few_boxes);

        next_.effort = FASTINV_USUAL;
        if (is_for_verdicts()) {
            prove(quick_boxes);
            return come_closest(Rows::unsolved_or_unreachable, infinity, usual);
        }
        // Where the early attempts seldom fail, a row that is left is most likely unreachable, so proofs come first.
        const bool may_be_hard = most_attempts_ > early_attempts;
        prove(quick_boxes).unless(may_be_hard ? is_hard_network : 0);
        if (may_be_hard) later_attempts(std::min(most_attempts_, easy_attempts));

        next_.effort = FASTINV_FULL;
        if (most_attempts_ > easy_attempts) {
            Stage &stage = later_attempts(most_attempts_, persistent, seldom_random);
            if (!has_restarts_) stage.when(is_hard_network).limit = Stage::Limit::restart_threshold;
        }
        closest_point(Rows::unsolved_or_unreachable);
        if (may_be_hard) prove(quick_boxes).when(is_hard_network);
        if (most_attempts_ >= early_attempts && has_box_tree()) walk_box_tree();
    }

    // The proofs of `whole_search`, for rows that come with their closest points. Beside a search, a box that is most
    // likely tried in vain costs little. Here it would be nearly all the work, so such rows get only the intervals.
    void only_proofs() {
        screen().search.keeps_x0 = true;
        rule_out(false);
        next_.effort = FASTINV_EARLY;
        if (has_plain_points()) {
            prove(few_boxes).when(is_hard_network).unless(has_own_box).limit = Stage::Limit::hopeful_distance;
            next_.effort = FASTINV_FULL;
            prove_missed_points(Stage::Limit::hopeful_distance);
            prove(0).unless(has_own_box);
            return;
        }
        prove(few_boxes);
        next_.effort = FASTINV_FULL;
        prove(quick_boxes);
        if (!is_for_verdicts() && most_attempts_ >= early_attempts && has_box_tree()) walk_box_tree();
    }

    bool has_plain_points() const { return has_points_ && !has_restarts_ && !settings_.has_choices(); }

    // With ranges and a large budget, the branch and bound takes the place of long searches and their planning.
    bool is_for_verdicts() const { return !has_restarts_ && !has_points_ && settings_.proof_budget > full_units; }

    // Among so many inputs, valleys differ little in depth, and a missed row is most likely out of reach. So it goes to
    // its closest point at once, and a further start counts only if it soon comes closer than that.
    void whole_search_by_gradients() {
        // More find the roots of a rougher network, and each takes a missed row a few dozen steps.
        constexpr uint32_t further_starts = 3;
        // A dive needs only a rough start.
        constexpr uint32_t steps_before_dive = 10;
        along_data(true);
        Stage &first = first_by_gradients();
        if (settings_.dives) first.search.max_iter = std::min(first.search.max_iter, steps_before_dive);
        next_.effort = FASTINV_EARLY;
        if (!settings_.dives) go_on_by_gradients();
        next_.effort = FASTINV_USUAL;
        if (!settings_.dives && most_attempts_ > 1) {
            Stage &further = by_gradients("L-BFGS, from random starts", FASTINV_FROM_ANYWHERE, Rows::unsolved);
            further.search.first_attempt = 1;
            further.search.n_attempts = has_restarts_ ? most_attempts_ - 1 : further_starts;
            go_on_by_gradients();
        }
        next_.effort = FASTINV_FULL;
        if (!settings_.dives) finish_by_gradients();
        if (!affords_proofs()) return;
        rule_out(false).effort = next_.effort;
        prove(settings_.has_budget ? quick_boxes : 1);
    }

    void short_search_by_gradients(Search search) {
        if (search == Search::from_x0) along_data_from_x0(false);
        if (search == Search::early || search == Search::early_or_closest) along_data(false);
        first_by_gradients();
        go_on_by_gradients();
        if (search != Search::decide) return;
        prove(quick_boxes);
        if (has_long_proofs()) add(Method::prove_for_all_rows, "prover, branch and bound");
    }

    // A box takes about a pass for each input and each output.
    bool affords_proofs() const {
        // More rules out far targets of larger networks, and slows each of their missed rows.
        constexpr double most_work = 3e8;
        return settings_.has_budget || double(settings_.n + settings_.m) * settings_.pass_work <= most_work;
    }

    Stage &first_by_gradients() {
        return by_gradients("L-BFGS, from x0 or the centre", FASTINV_FROM_X0, Rows::unsolved);
    }

    // For the rows that an attempt left unfinished. It finds a root if there is one in that valley.
    Stage &go_on_by_gradients(const char *name = "L-BFGS, on to the closest point") {
        Stage &stage = by_gradients(name, FASTINV_FROM_NEAR_MISS, Rows::near_misses);
        stage.solver = closest_by_gradients;
        stage.search.descends = stage.search.takes_unfinished = true;
        stage.search.within = 0;
        stage.search.precision = patient_gradients.precision;
        stage.search.patience = patient_gradients.patience;
        return stage;
    }

    void finish_by_gradients() {
        if (settings_.jacobians == Jacobians::to_finish) {
            Stage &squares =
                least_squares("closest point, by least squares", FASTINV_FROM_NEAR_MISS, usual, UINT32_MAX);
            squares.search.within = 0;
            squares.search.takes_unfinished = true;
        }
        fastinv_search &largest = go_on_by_gradients("L-BFGS, into tol").search;
        largest.takes_unfinished = false;
        largest.within = double(settings_.tol.size());
        largest.dead_zone = dead_zone;
    }

    Stage &by_gradients(const char *name, fastinv_start start, Rows rows) {
        Stage &stage = add(Method::solve_by_gradients, name, rows);
        stage.solver = root_by_gradients;
        stage.search.start = start;
        stage.search.max_iter = gradient_steps(settings_);
        stage.search.most_steps = UINT32_MAX;
        stage.search.precision = hasty_gradients.precision;
        stage.search.patience = hasty_gradients.patience;
        return stage;
    }

    // Unless the network is hard, a point that the early attempts miss is most likely out of reach. Its closest point
    // comes first, since that search also solves most of the others.
    void missed_points() {
        constexpr Rows missed = Rows::unsolved_or_unreachable;
        prove(few_boxes).when(is_hard_network);
        next_.effort = FASTINV_USUAL;
        later_attempts(easy_attempts).when(is_hard_network);
        next_.effort = FASTINV_FULL;
        later_attempts(hard_attempts, persistent, seldom_random).when(is_hard_network).limit =
            Stage::Limit::restart_threshold;

        from_best(missed);
        descend("closest point, from the boundary", FASTINV_FROM_BOUNDARY, rough, missed)
            .when(knows_boundary)
            .search.random_every = seldom_random;
        // The boundary is that of the plan's box.
        from_random(missed).when(has_own_box);
        from_random(missed).unless(has_own_box | knows_boundary);
        polish(missed);
        prove_missed_points(Stage::Limit::none);
    }

    void prove_missed_points(Stage::Limit of_first_box) {
        // Proofs were tried in the plan's box too, so a row with a box of its own gets them at any distance.
        if (has_box_tree()) walk_box_tree().when(has_own_box);
        if (has_box_tree()) walk_box_tree().unless(has_own_box).limit = Stage::Limit::provable_distance;
        prove(quick_boxes).when(has_own_box);
        prove(1).unless(has_own_box).limit = of_first_box;
        prove(quick_boxes).unless(has_own_box).limit = Stage::Limit::provable_distance;
    }

    // A row that is reachable would take the whole budget, so searches that are cut short must not come before it.
    bool has_box_tree() const {
        constexpr uint32_t enough_steps = 20;
        return settings_.allows_box_tree() && settings_.max_iter >= enough_steps;
    }

    Stage &walk_box_tree() {
        return add(Method::walk_box_tree, "prover, the plan's tree of boxes").when(has_few_free_inputs);
    }

    // What planning, reports and proofs run by themselves.
    void partial_run(fastinv_partial_run part) {
        if (part == FASTINV_ONLY_CLOSED_FORM) return only_closed_form(!call_.job.answer.residual);
        presolve();
        if (part == FASTINV_UP_TO_REPAIR) add(Method::closed_form, "closed form", Rows::all);
        screen();
        if (part == FASTINV_UP_TO_REPAIR) add(Method::repair, "repair");
        if (part == FASTINV_EARLY_ATTEMPTS || part == FASTINV_EASY_ATTEMPTS) {
            first_attempt();
            further_early_attempts();
        }
        if (part == FASTINV_EASY_ATTEMPTS) later_attempts(easy_attempts);
        const bool has_few = settings_.n_free_inputs() <= few_free_inputs;
        if (part == FASTINV_ONLY_PROOF || part == FASTINV_WIDE_PROOF || (part == FASTINV_PROOF_IF_FEW && has_few)) {
            prove(quick_boxes);
            if (has_box_tree()) walk_box_tree();
            branch_and_bound();
        }
        if (part == FASTINV_CHEAP_PROOF) {
            prove(quick_boxes);
            branch_and_bound();
        }
        if (part == FASTINV_ROUGH_DESCENT) descend("closest point, from x0", FASTINV_FROM_X0, rough, Rows::unsolved);
        if (part == FASTINV_SHARED_PROOF) {
            rule_out(false).effort = next_.effort;
            add(Method::bisect_reach, "prover, shared by the rows");
        }
    }

    void presolve() {
        if (settings_.n_constraints()) add(Method::presolve, "presolve the constraints", Rows::all);
    }

    Stage &screen() { return add(Method::screen, "screen for invalid rows", Rows::all); }

    void only_closed_form(bool skips_check) {
        add(Method::only_closed_form, "closed form", Rows::all).may_skip_check = skips_check;
    }

    // These need no start. The plain closed form and its repair know nothing of the data.
    void direct_methods() {
        if (may_follow_data_)
            add(Method::closed_form_along_data, "closed form, along the data", Rows::all)
                .when(data_steers)
                .unless(has_x0);
        Stage &plain = add(Method::closed_form, "closed form", Rows::all);
        plain.when(closed_form_helps).unless(has_x0 | data_steers).may_skip_check = !settings_.verifies;
        screen();
        add(Method::repair, "repair").when(closed_form_helps).unless(has_x0 | data_steers);
        add(Method::guess, "solver, first guess").unless(has_x0 | has_own_box);
    }

    Stage &rule_out(bool may_set_aside) {
        Stage &stage = add(Method::rule_out, "prover, shared by the rows");
        stage.effort = FASTINV_USUAL;
        stage.may_set_aside = may_set_aside;
        return stage;
    }

    // The user's own start asks for an answer near that, so only relations are a reason to step along the data.
    void along_data_from_x0(bool x0_is_users) {
        if (!may_follow_data_) return;
        Stage &stage = add_solver("solver along the data, from x0", FASTINV_FROM_X0, bold);
        stage.method = Method::solve_along_data;
        stage.when(has_x0 | data_steers).unless(x0_is_users ? x0_outweighs_data : 0).search.keeps_x0 = x0_is_users;
    }

    // Short ways from several starts come first, and then long ones, which at least keep the relations.
    void along_data(bool x0_is_users) {
        // More attempts find more answers near the data, and each delays a row that has none by a few steps.
        constexpr uint32_t short_attempts = 4, long_attempts = 2, long_attempts_for_relations = 12;
        if (!may_follow_data_) return;
        const auto attempts = [&](const char *name, Fact fact, uint32_t count, bool are_short) -> Stage & {
            Stage &stage = add_solver(name, FASTINV_FROM_NEAREST, are_short ? bold : usual);
            stage.method = Method::solve_along_data;
            stage.limit = are_short ? Stage::Limit::reach_of_data : Stage::Limit::none;
            stage.search.n_attempts = std::min(count, most_attempts_);
            stage.search.in_span = fact == data_has_span;
            return stage.when(fact).unless(x0_is_users ? x0_outweighs_data : 0);
        };
        along_data_from_x0(x0_is_users);
        attempts("solver in the data's span", data_has_span, short_attempts, true);
        attempts("solver along the data, near it", data_steers, short_attempts, true);
        attempts("solver along the data", data_has_relations, long_attempts_for_relations, false);
        attempts("solver along the data", data_steers, long_attempts, false).unless(data_has_relations);
    }

    void first_attempt() {
        from_x0().when(has_x0);
        from_nearest(1).unless(has_x0);
        finish();
    }

    void further_early_attempts() {
        // Rows that end within so many squared tols of each output most likely lack only the digits of float64.
        constexpr double near_miss = 25;
        if (most_attempts_ > 1) {
            from_nearest(2).when(has_x0);
            finish().when(has_x0);
            Stage &ranked = add_solver("solver, from ranked starts", FASTINV_FROM_RANKED, careful);
            ranked.search.n_attempts = early_attempts - 1;
            ranked.last_attempt = most_attempts_;
        }
        come_closest(Rows::near_misses, near_miss * double(settings_.tol.size()), usual);
    }

    Stage &from_x0() {
        Stage &stage = add_solver("solver, from x0", FASTINV_FROM_X0, bold);
        stage.search.predicts = true;
        stage.last_attempt = 1;
        return stage;
    }

    Stage &from_nearest(uint32_t attempt) {
        Stage &stage = add_solver("solver, from the nearest start", FASTINV_FROM_NEAREST, bold);
        stage.search.predicts = true;
        stage.last_attempt = attempt;
        return stage;
    }

    // For rows whose last step was handed in unseen, and fell short.
    Stage &finish() {
        Stage &stage = add_solver("solver, to finish that attempt", FASTINV_FROM_NEAR_MISS, usual, Rows::near_misses);
        stage.search.within = 0;
        return stage;
    }

    Stage &later_attempts(uint32_t last_attempt, Pace pace = patient, uint32_t random_every = often_random) {
        Stage &stage = add_solver("solver, from the large table", FASTINV_FROM_RANKED, pace);
        stage.search.random_every = random_every;
        stage.table = large_table;
        stage.search.n_attempts = stage.last_attempt = last_attempt;
        return stage;
    }

    // The search for a root ends in any valley of the distance, so this looks in others too.
    void closest_point(Rows rows) {
        if (!has_restarts_) {
            from_best(rows);
        } else {
            come_closest(rows, infinity, usual);
            if (!settings_.restarts) return;
        }
        from_random(rows);
        polish(rows);
    }

    // It passes over a row that was left at an output's extreme, and so without a distance, which is only polished.
    void from_best(Rows rows) {
        descend("closest point, from the best so far", FASTINV_FROM_BEST, rough, rows).search.within =
            std::numeric_limits<double>::max();
    }

    // Given `restarts`, it takes the rows that have half of their steps left, and spends no more than that.
    Stage &from_random(Rows rows) {
        Stage &stage = descend("closest point, from random starts", FASTINV_FROM_ANYWHERE, rough, rows);
        stage.search.n_attempts = has_restarts_ ? uint32_t(settings_.restarts) : closest_attempts;
        stage.search.quorum = has_restarts_ ? 0 : quorum;
        if (!has_restarts_) return stage;
        stage.search.most_steps = steps_of(settings_, most_attempts_) / 2;
        stage.search.max_iter /= 2;
        return stage;
    }

    void polish(Rows rows) {
        const uint32_t most_steps = has_restarts_ ? steps_of(settings_, most_attempts_) : UINT32_MAX;
        descend("closest point, finely", FASTINV_FROM_BEST, fine, rows).search.most_steps = most_steps;
        come_closest(rows, infinity, hasty, most_steps);
    }

    Stage &descend(const char *name, fastinv_start start, Descent how, Rows rows) {
        Stage &stage = add_solver(name, start, how.pace, rows);
        stage.solver = rough_solver;
        stage.search.descends = true;
        stage.search.precision = how.precision;
        stage.search.most_steps = UINT32_MAX;
        return stage;
    }

    // Least squares in float64 from each row's best point, which also rescues rows that float32 could not resolve.
    // Without `most_steps`, a row may take those that its attempts so far have left.
    void come_closest(Rows rows, double within, Pace pace, uint32_t most_steps = 0) {
        const fastinv_start start = rows == Rows::near_misses ? FASTINV_FROM_NEAR_MISS : FASTINV_FROM_BEST;
        least_squares("closest point, by least squares", start, pace, most_steps, rows).search.within = within;
        // tol bounds the largest miss, and the least squares may exceed it where another point does not.
        if (settings_.tol.size() == 1) return;
        Stage &largest = least_squares("closest point, into tol", FASTINV_FROM_NEAR_MISS, pace, most_steps);
        largest.search.within = double(settings_.tol.size());
        largest.search.dead_zone = dead_zone;
    }

    Stage &least_squares(const char *name, fastinv_start start, Pace pace, uint32_t most_steps,
                         Rows rows = Rows::near_misses) {
        Stage &stage = add_solver(name, start, pace, rows);
        stage.solver = closest_solver;
        stage.search.descends = true;
        stage.search.most_steps = most_steps;
        return stage;
    }

    Stage &prove(size_t boxes) {
        Stage &stage = add(Method::prove, "prover");
        stage.boxes = std::min(boxes, settings_.proof_budget);
        return stage;
    }

    bool has_long_proofs() const { return settings_.proof_budget > quick_boxes; }

    void branch_and_bound() {
        if (settings_.has_gap())
            add(Method::branch_and_bound, "prover, branch and bound on the cost", Rows::all);
        else if (has_long_proofs())
            add(Method::branch_and_bound, "prover, branch and bound");
    }

    Stage &add_solver(const char *name, fastinv_start start, Pace pace, Rows rows = Rows::unsolved) {
        Stage &stage = add(Method::solve, name, rows);
        stage.search.start = start;
        stage.search.radius = pace.radius;
        stage.search.patience = pace.patience;
        return stage;
    }

    Stage &add(Method method, const char *name, Rows rows = Rows::unsolved) {
        strategy_.methods_ |= 1u << unsigned(method);
        Stage &stage = strategy_.stages_.at(strategy_.size_++) = next_;
        stage.name = name;
        stage.method = method;
        stage.rows = rows;
        return stage;
    }

    const Call &call_;
    const Settings &settings_;
    Strategy &strategy_;
    const bool has_restarts_;  // from the user
    const uint32_t most_attempts_;
    const bool has_points_, may_follow_data_;
    Stage next_{};  // what each stage that is added begins with
};

// So many starts fill a column. More find better optima, and slow a batch in proportion.
constexpr uint32_t starts_side_by_side = 8;

fastinv_search descent_search(const Settings &settings, bool explores) {
    // It ends once so many steps have not gained this share of the cost's scale. Less would crawl on among kinks.
    constexpr double precision = 1e-4;
    constexpr uint32_t patience = 8;
    fastinv_search search{};
    search.n_attempts = explores && settings.objective == Objective::extreme ? starts_side_by_side : 1;
    search.max_iter = gradient_steps(settings);
    search.precision = precision;
    search.patience = patience;
    search.seed = settings.seed;
    return search;
}

fastinv_search dive_search(const Settings &settings) {
    fastinv_search search{};
    search.n_attempts = settings.starts == 1 || settings.restarts == 0 ? 1 : starts_side_by_side;
    search.max_iter = UINT32_MAX;
    search.steps = settings.steps.data();
    search.seed = settings.seed;
    return search;
}

Strategy::Strategy(const Call &call) { Writer(call, *this).request(); }

Strategy::Strategy(const Call &call, Search search) { Writer(call, *this).short_search(search); }

}  // namespace fastinv
