"""Model-predictive control by IPOPT and FATROP through CasADi, with multiple shooting and shifted warm starts.

Both get the Gauss-Newton Hessian, which is constant here: the exact one costs more, and saves no iterations. Their
tolerances are about the loosest at which a closed loop costs within 0.5% of one that is solved tightly.
"""

from typing import Any

import casadi as ca
import numpy as np
from control_plants import Model

# A step has fewer outputs than inputs, so its Jacobian is cheaper in reverse mode, which CasADi would not choose.
CASADI = {"print_time": False, "calc_lam_p": False, "oracle_options": {"ad_weight": 1}}
IPOPT = {
    "print_level": 0,
    "sb": "yes",
    "max_iter": 20,
    "tol": 1e-3,
    "compl_inf_tol": 1e-3,
    # At a ReLU's kink the gradient never vanishes, so a feasible point that is nearly stationary has to do.
    "acceptable_iter": 1,
    "acceptable_tol": 0.1,
    "acceptable_constr_viol_tol": 1e-3,
    "acceptable_compl_inf_tol": 1e-3,
    "mu_init": 1e-4,
    "warm_start_init_point": "yes",
    "warm_start_bound_push": 1e-3,
    "warm_start_mult_bound_push": 1e-4,
    # The problems are well scaled, so scaling and refining each linear solve only take time.
    "nlp_scaling_method": "none",
    "mumps_scaling": 0,
    "mumps_permuting_scaling": 0,
    "min_refinement_steps": 0,
    "fast_step_computation": "yes",
}
# It takes no multipliers to start from. A small barrier and small pushes keep it near the shifted plan.
FATROP = {
    "print_level": 0,
    "max_iter": 20,
    "tolerance": 1e-2,
    "constr_viol_tol": 1e-3,
    "mu_init": 1e-4,
    "bound_push": 1e-3,
    "bound_frac": 1e-3,
}


def change_of_state(model: Model, inputs: Any) -> Any:
    """A column for each step. In a graph that is not expanded, a layer is one call of BLAS for the whole horizon."""
    values = inputs
    for k, (weights, bias) in enumerate(zip(model.weights, model.biases, strict=True)):
        if k:
            values = ca.tanh(values) if model.hidden == "tanh" else ca.fmax(values, 0)
        values = ca.mtimes(type(inputs)(ca.DM(weights)), values, "classic") + ca.repmat(bias, 1, inputs.shape[1])
    return values


def shooting(model: Model, horizon: int, symbol: Any, in_stages: bool) -> dict[str, Any]:
    """The unknowns of a step are its control, then the state after it. The parameters are a policy's arguments.

    With `in_stages`, each state ends with a copy of the control, so that the cost of a move stays within one stage.
    """
    plant = model.plant
    n_states, n_controls = len(plant.states), len(plant.bounds)
    unknowns = symbol.sym("unknowns", horizon * (n_controls + n_states + in_stages * n_controls))
    given = symbol.sym("given", n_states + n_controls + len(plant.track) * horizon)
    state, previous, references = ca.vertsplit(given, [0, n_states, n_states + n_controls, given.numel()])
    steps = ca.reshape(unknowns, -1, horizon)
    u, after, copies = ca.vertsplit(steps, [0, n_controls, n_controls + n_states, steps.shape[0]])
    before = ca.horzcat(state, after[:, :-1])
    gaps = after - before - change_of_state(model, ca.vertcat(before, u))
    if in_stages:
        gaps = ca.vertcat(gaps, copies - u)
    moves = u - ca.horzcat(previous, (copies if in_stages else u)[:, :-1])
    errors = after[plant.columns(plant.track), :].T - ca.reshape(references, horizon, -1)
    cost = ca.sum1(errors**2) @ ca.DM(list(plant.track.values())) + plant.move_cost * ca.sumsqr(moves)
    return {"x": unknowns, "p": given, "f": cost, "g": ca.vec(gaps)}


def gauss_newton(problem: dict[str, Any]) -> tuple[list[Any], Any]:
    """The arguments of a Lagrangian's Hessian, and the part of it that comes from the quadratic cost."""
    x, p, symbol = problem["x"], problem["p"], type(problem["x"])
    constant = ca.Function("curvature", [x, p], [ca.hessian(problem["f"], x)[0]])(0, 0)
    weight = symbol.sym("weight")
    return [x, p, weight, symbol.sym("multipliers", problem["g"].numel())], weight * constant


class Peer:
    """A policy for `closed_loop`. It calls the solver on buffers, so that no time goes to converting arrays."""

    def __init__(self, model: Model, horizon: int, name: str, problem: dict[str, Any], options: dict[str, Any]):
        plant, self.n_controls = model.plant, len(model.plant.bounds)
        self.solver = ca.nlpsol(name, name, problem, CASADI | options)
        steps, gaps = (horizon, problem["x"].numel() // horizon), (horizon, problem["g"].numel() // horizon)
        low, high = np.full(steps, -np.inf), np.full(steps, np.inf)
        bounded = [*range(self.n_controls), *(self.n_controls + k for k in plant.columns(plant.limits))]
        low[:, bounded], high[:, bounded] = np.array([*plant.bounds.values(), *plant.limits.values()]).T
        at_rest = np.tile([*plant.start_control, *plant.start, *plant.start_control][: steps[1]], (horizon, 1))
        self.results = {"x": np.zeros(steps), "lam_x": np.zeros(steps), "lam_g": np.zeros(gaps)}
        self.arguments = {"x0": at_rest.astype(float), "lam_x0": np.zeros(steps), "lam_g0": np.zeros(gaps)}
        self.arguments |= {"lbx": low, "ubx": high, "lbg": np.zeros(gaps), "ubg": np.zeros(gaps)}
        self.arguments["p"] = np.zeros(problem["p"].numel())
        self.buffer, self.solve = self.solver.buffer()
        for key, array in self.arguments.items():
            self.buffer.set_arg(self.solver.index_in(key), memoryview(array.ravel()))
        for key, array in self.results.items():
            self.buffer.set_res(self.solver.index_out(key), memoryview(array.ravel()))

    def __call__(self, state: Any, references: dict[str, Any], previous: Any) -> tuple[Any, bool]:
        np.concatenate([state, previous, *references.values()], out=self.arguments["p"])
        self.solve()
        for key, result in self.results.items():
            start = self.arguments[f"{key}0"]
            start[:-1], start[-1] = result[1:], result[-1]
        return self.results["x"][0, : self.n_controls].copy(), self.buffer.stats()["success"]


def with_ipopt(model: Model, horizon: int, expand: bool = True) -> Peer:
    problem = shooting(model, horizon, ca.SX if expand else ca.MX, in_stages=False)
    arguments, hessian = gauss_newton(problem)
    options = {"ipopt": IPOPT, "hess_lag": ca.Function("hessian", arguments, [ca.triu(hessian)]), "no_nlp_grad": True}
    return Peer(model, horizon, "ipopt", problem, options)


def with_fatrop(model: Model, horizon: int, expand: bool = True) -> Peer:
    problem = shooting(model, horizon, ca.SX if expand else ca.MX, in_stages=True)
    arguments, hessian = gauss_newton(problem)
    # It has no option for a Hessian, but takes one from the cache. The gradient beside it does not affect its steps.
    cached = ca.Function(
        "nlp_hess_l",
        arguments,
        [ca.DM.zeros(problem["x"].shape), hessian],
        ["x", "p", "lam_f", "lam_g"],
        ["grad_gamma_x", "hess_gamma_x_x"],
    )
    n_states, n_controls = len(model.plant.states), len(model.plant.bounds)
    # The first stage has no state, since that is given, and the last no control.
    stages = {"nx": [0] + [n_states + n_controls] * horizon, "nu": [n_controls] * horizon + [0]}
    stages |= {"structure_detection": "manual", "N": horizon, "ng": [0] * (horizon + 1)}
    return Peer(model, horizon, "fatrop", problem, {"fatrop": FATROP, "cache": {"nlp_hess_l": cached}} | stages)
