// Plans for the rows of a control request: from the last plan if there is one, and from rest if that fails. Whatever
// happens, the last plan itself is a candidate, so a row with a state always gets controls.
#include "control/shooting.hpp"
#include "makers.hpp"

namespace fastinv::FASTINV_ISA {
namespace control {
namespace {

template <class V> class Planning {
  public:
    Planning(const Design &design, Arena &arena) : design_(design), shooting_(design, arena) {}

    void run(const fastinv_control_request &request, const fastinv_control_answer &answer, size_t first, size_t count,
             const Interrupt &is_late) {
        Problem<V> &problem = shooting_.problem;
        BestPlan<V> &best = shooting_.best;
        problem.load(request, first, count);
        Which<V> has_converged{}, open = problem.is_valid;
        if (request.start_u.values && is_in_time(open, is_late)) {
            const Which<V> is_warm = open & shift_last_plan(request, first, count);
            if (!request.start_y.values) hold_controls(is_warm);
            if (any(is_warm)) has_converged = search(is_warm, is_late);
            open &= !has_converged;
        }
        if (is_in_time(open, is_late)) {
            rest([&](size_t j) { return problem.origin[design_.n_states + j]; });
            has_converged |= search(open, is_late);
        }
        // The network may have no value for those controls, or a limit may be out of reach only from them.
        open &= (shooting_.steps == 0.0) | (!best.keeps_limits());
        if (is_in_time(open, is_late)) {
            const Score<V> before = best.score;
            rest([&](size_t j) { return all<V>(design_.spec.resting[j]); });
            hold_controls(open);
            const Which<V> found = search(open, is_late);
            has_converged = (has_converged & is_as_good(before)) | found;
        }
        open = !(has_converged & best.keeps_limits());
        if (any(open)) {
            const Score<V> before = best.score;
            shift_last_plan(request, first, count);
            hold_controls(open);
            has_converged &= is_as_good(before);
        }

        V status = best.keeps_limits() & problem.can_move ? all<V>(FASTINV_SOLVED) : all<V>(FASTINV_APPROXIMATE);
        status = problem.is_valid ? status : all<V>(FASTINV_INVALID);
        V stop = shooting_.is_out_of_steps ? all<V>(FASTINV_MAX_ITER) : all<V>(FASTINV_STALLED);
        stop = has_converged ? all<V>(FASTINV_CONVERGED) : shooting_.was_late ? all<V>(FASTINV_TIME_LIMIT) : stop;
        stop = problem.is_valid ? stop : all<V>(FASTINV_NO_SEARCH);
        V has_state = problem.has_state ? all<V>(1) : V{};
        for (size_t lane = 0, row = first; lane < count; ++lane, ++row) {
            best.write(lane, row, answer, lane_of(has_state, lane));
            answer.status[row] = uint8_t(lane_of(status, lane));
            const uint32_t steps = uint32_t(lane_of(shooting_.steps, lane));
            const uint8_t stage = steps ? FASTINV_BY_SOLVER : FASTINV_BY_NONE;
            if (answer.trace) answer.trace[row] = {steps, stage, uint8_t(lane_of(stop, lane)), 0};
        }
    }

  private:
    bool is_in_time(Which<V> open, const Interrupt &is_late) {
        if (!any(open)) return false;
        if (!is_late()) return true;
        shooting_.was_late |= open;
        return false;
    }

    // Whether an earlier plan is about as good as the best.
    Which<V> is_as_good(const Score<V> &earlier) const {
        const Score<V> &best = shooting_.best.score;
        const V price = shooting_.price();
        return (earlier.cost + price * earlier.violation <= 1.0001 * (best.cost + price * best.violation)) &
               ((earlier.violation == 0.0) | (best.violation > 0.0));
    }

    // A symmetric problem may start on a saddle, where the slope is zero, so the controls are shaken a little first.
    Which<V> search(Which<V> open, const Interrupt &is_late) {
        const Steps<V> &values = shooting_.path.values;
        const Problem<V> &problem = shooting_.problem;
        double phase = 0;  // it steps by the golden ratio, and so has no period
        for (size_t k = 0; !design_.spec.has_kinks && k < design_.horizon; ++k)
            for (size_t i = design_.n_states; i < design_.n; ++i) {
                phase += phase < 0.381966 ? 0.618034 : -0.381966;
                const double move = counts_as_at_end * (phase - 0.25) * design_.scale(i);
                const V shaken = values[k][i] + move;
                const Which<V> has_room = (problem.low[k][i] < shaken) & (shaken < problem.high[k][i]);
                problem.set_control(values, k, i - design_.n_states, has_room ? shaken : values[k][i] - move);
            }
        return shooting_.search(open, is_late);
    }

    // The state stays, and so do the controls.
    template <class Control> void rest(const Control &control) {
        const Problem<V> &problem = shooting_.problem;
        const Steps<V> &values = shooting_.path.values;
        for (size_t k = 0; k < design_.horizon; ++k) {
            for (size_t i = 0; i < design_.n_states; ++i) values[k][i] = problem.origin[i];
            for (size_t j = 0; j < design_.n_controls; ++j) problem.set_control(values, k, j, control(j));
        }
    }

    // One step on, with its last step twice. A control that it lacks stays as it was. Returns the lanes that lack none.
    Which<V> shift_last_plan(const fastinv_control_request &request, size_t first, size_t count) {
        const Steps<V> &values = shooting_.path.values;
        Which<V> is_whole = V{} == V{};
        for (size_t k = 0; k < design_.horizon; ++k) {
            const size_t next = min(k + 1, design_.horizon - 1);
            for (size_t i = 0; request.start_y.values && i < design_.n_states; ++i)
                is_whole &= is_finite(values[k][i] =
                                          read<V>(request.start_y, first, count, next * design_.judge.n_outputs + i));
            for (size_t j = 0; j < design_.n_controls; ++j) {
                const V control = read<V>(request.start_u, first, count, next * design_.n_controls + j);
                is_whole &= is_finite(control);
                shooting_.problem.set_control(values, k, j, control);
            }
        }
        return is_whole;
    }

    // Tries the path's controls as they are.
    void hold_controls(Which<V> chosen) {
        shooting_.best.try_plan(chosen, shooting_.path, shooting_.price(), [](size_t) {});
    }

    const Design &design_;
    Shooting<V> shooting_;
};

struct Controller final : fastinv_controller {
    explicit Controller(const ControllerSpec &spec)
        : design(spec),
          lone_size(Arena::size_of<Planning<double>>(design)),
          full_size(Arena::size_of<Planning<Vec<double>>>(design)) {}

    size_t states_at_once(size_t n_rows) const override {
        // Far out of the cache, states in lanes gain nothing for their memory.
        constexpr size_t most_bytes = 32 << 20;
        return n_rows >= lanes<double> && full_size <= most_bytes ? lanes<double> : 1;
    }

    size_t workspace_size(size_t n_rows) const override { return states_at_once(n_rows) > 1 ? full_size : lone_size; }

    void run(const fastinv_control_request &request, const fastinv_control_answer &answer, size_t first, size_t count,
             void *workspace, fastinv_interrupt *interrupt) const override {
        // The passes get no interrupt, since one would spoil a roll-out.
        Arena arena(workspace);
        if (count > 1)
            Planning<Vec<double>>(design, arena).run(request, answer, first, count, Interrupt(interrupt));
        else
            Planning<double>(design, arena).run(request, answer, first, count, Interrupt(interrupt));
    }

    const Design design;
    const size_t lone_size, full_size;
};

}  // namespace
}  // namespace control

fastinv_controller *make_controller(const ControllerSpec &spec) { return new control::Controller(spec); }

}  // namespace fastinv::FASTINV_ISA
