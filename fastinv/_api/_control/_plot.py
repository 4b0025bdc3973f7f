"""A picture of plans: a panel for each output that matters, and for each control."""

from typing import Any

import numpy as np

from ..._problem._control import ControlProblem
from ..._support._arrays import Floats
from ..._support._figures import new_figure
from .._plot import add_legend
from ._question import ControlQuestion

# More plans hide each other, and more panels fit no screen.
_MOST_PLANS, _MOST_PANELS = 50, 12


def _draw_ends(panel: Any, steps: Floats, ends: Any) -> None:
    for end in ends:
        own = np.broadcast_to(np.where(np.isfinite(end), end, np.nan), steps.shape)
        is_sparse = bool(np.isnan(own).any())
        panel.plot(steps, own, color="tab:red", linewidth=1, marker="_" if is_sparse else "", label="limit")


def figure_of_plans(problem: ControlProblem, question: ControlQuestion, u: Floats, y: Floats, title: str) -> Any:
    shown = np.unique(np.linspace(0, len(u) - 1, min(len(u), _MOST_PLANS)).astype(np.intp))
    question, u, y, steps = question.rows(shown), u[shown], y[shown], np.arange(problem.horizon + 1.0)
    controls = problem.controls[: _MOST_PANELS // 2]
    outputs = sorted(
        [*dict.fromkeys([*problem.weights, *problem.limits, *range(problem.n_states)])][: _MOST_PANELS - len(controls)]
    )
    n_panels = len(outputs) + len(controls)
    figure, panels = new_figure(n_panels, 7.5, 0.9 + 1.2 * n_panels, heights=(1,) * n_panels)
    style = {"alpha": 1 if len(u) == 1 else 0.4, "linewidth": 1.6 if len(u) == 1 else 0.8}
    for panel, output in zip(panels, outputs, strict=False):
        now = question.state[:, output] if output < problem.n_states else np.full(len(u), np.nan)
        panel.plot(steps, np.column_stack([now, y[..., output]]).T, color="tab:blue", label="predicted", **style)
        if output in problem.weights and question.references is not None:
            wanted = question.references[..., list(problem.weights).index(output)]
            panel.plot(steps[1:], wanted.T, "--", color="black", linewidth=1, alpha=style["alpha"], label="reference")
        _draw_ends(panel, steps[1:], problem.limits.get(output, ()))
        panel.set_ylabel(problem.outputs[output], parse_math=False)
    for k, (panel, i) in enumerate(zip(panels[len(outputs) :], controls, strict=True)):
        panel.step(
            steps, u[:, [*range(problem.horizon), -1], k].T, where="post", color="tab:green", label="control", **style
        )
        _draw_ends(panel, steps, (problem.box.low[i], problem.box.high[i]))
        panel.set_ylabel(problem.inputs[i], parse_math=False)
    panels[0].set_title(title, parse_math=False, fontsize="medium")
    panels[-1].set_xlabel("step")
    panels[-1].xaxis.get_major_locator().set_params(integer=True)
    labelled = set()
    for line in (line for panel in panels for line in panel.lines):
        label = line.get_label()
        if label in labelled or np.isnan(line.get_ydata()).all():
            line.set_label("_")
        else:
            labelled.add(label)
    add_legend(figure)
    return figure
