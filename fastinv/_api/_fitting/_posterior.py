"""What `posterior` returns."""

from typing import Any

import numpy as np

from ..._graph._network import input_labels, levels_of
from ..._graph._units import labelled_columns
from ..._kernels import QUANTILES
from ..._problem._status import Verdict
from ..._support._arrays import Array, Floats
from ..._support._names import made_unique
from ._corner import corner_plot
from ._fitted import Field, Fitted, checked_level
from ._summary import POSTERIOR_MEANINGS, FitSummary

_IN_TABLES = (0.025, 0.5, 0.975)
_SAMPLE_DIMS = ["chain", "draw"]


class Posterior(Fitted):
    """One posterior per measurement. For a single vector, the fields have no batch axis.

    Measurements with several leading axes give fields with those, and xarray's give labelled ones.

    Attributes:
        draws: Of equal weight and in no order, shaped (rows, draws, inputs). A category holds its level's position.
        mean, std: Of each input. They and the quantiles rest on more points than are kept as draws.
        quantiles: For each of `Posterior.shares`, with the shape (rows, shares, inputs).
        ess: The number of independent draws that those are worth.
        log_evidence: The logarithm of the measurement's density under the model and the prior. It is NaN if the noise
            is unknown, or if an input has neither bounds nor a prior.
        verdict, success: A `Verdict`, and whether it is GOOD or UNTESTED. NOT_CONVERGED means: do not trust the draws.
        x, y, chi2, dof, p_value, noise, spikes: The most probable point and its test, as in a `Fit`.
        steps, stop: The sampler's forward passes, and the `Stop` that ended it.
    """

    shares = QUANTILES
    draws, mean, quantiles, ess, log_evidence = Field(), Field(), Field(), Field(), Field()
    std = Field(lambda own: own._rows.x_std)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Lower and upper ends, with equal shares beyond them.

        The levels 0.5, 0.68, 0.8, 0.9, 0.95 and 0.99 come from `quantiles`. Any other needs the draws.

        >>> net = fi.Network.from_arrays([[[1]]], activations="identity")
        >>> np.round(fi.posterior(net, [5.0], noise=1).interval(0.68)).tolist()
        [[4.0], [6.0]]
        """
        tail, rows = (1 - checked_level(level)) / 2, self._rows
        if len(places := np.flatnonzero(np.abs(np.array(QUANTILES) - tail) < 1e-9)):
            lower, upper = rows.quantiles[:, places[0]], rows.quantiles[:, -1 - places[0]]
        elif rows.draws.shape[1]:
            lower, upper = np.quantile(rows.draws, [tail, 1 - tail], axis=1, method="weibull")
            # Nothing lies between two levels.
            categories = list(levels_of(self._network))
            lower[:, categories], upper[:, categories] = np.floor(lower[:, categories]), np.ceil(upper[:, categories])
        else:
            kept = ", ".join(f"{1 - 2 * share:g}" for share in QUANTILES if share < 0.5)
            raise ValueError(f"without draws, there are intervals only at the levels {kept}")
        return self._shaped(lower), self._shaped(upper)

    def to_draws(self) -> Any:
        """An xarray dataset as ArviZ takes it: a variable for each input, along `chain`, `draw` and the rows.

        >>> net = fi.Network.from_arrays([[[1]]], activations="identity")
        >>> fi.posterior(net, [5.0], noise=1).to_draws()["x0"].dims
        ('chain', 'draw')
        """
        draws, rows = self._some_draws(), self._labelled_rows()
        if rows.unused(_SAMPLE_DIMS) != _SAMPLE_DIMS:
            raise ValueError("ArviZ needs the names 'chain' and 'draw'; rename those of the measurements")
        whole = rows.followed_by("chain", 1).followed_by("draw", draws.shape[1])
        by_input = np.moveaxis(draws, -1, 0).reshape(draws.shape[2], *self._shape, 1, draws.shape[1])
        arrays = {name: whole.labelled(by_input[i], []) for i, name in enumerate(input_labels(self._network))}
        return whole.joined(arrays).transpose(*_SAMPLE_DIMS, ...)

    def plot(self) -> Any:
        """A corner plot of one row's draws, as a matplotlib figure.

        >>> net = fi.Network.from_arrays([[[1, 1], [0, 1]]], activations="identity")
        >>> fi.posterior(net, [[1.0, 2.0]], noise=1)[0].plot().savefig("corner.png")
        """
        if len(self) != 1:
            raise ValueError(f"a corner plot shows one row of these {len(self):,}; pick it first, as in p[0].plot()")
        rows = self._rows
        title = f"{Verdict(rows.verdict[0]).name}: worth {rows.ess[0]:.0f} independent draws"
        return corner_plot(self._some_draws()[0], rows.x[0], self._network, title)

    def __repr__(self) -> str:
        rows, network = self._rows, self._network
        lines = [f"Posterior: {len(self):,} measurement{'s' * (len(self) != 1)}, {rows.draws.shape[1]:,} draws each"]
        lines += self._added_to(FitSummary(POSTERIOR_MEANINGS)).lines(self._measurement.has_validation)
        has_numbers = not self._shape and not np.isnan(rows.mean).all()
        for i, (best,) in enumerate(labelled_columns(network, rows.x)[:12] if has_numbers else ()):
            low, high = rows.quantiles[0, [1, -2], i]
            numbers = f"{rows.mean[0, i]:.6g} +- {rows.x_std[0, i]:.2g}, 95% from {low:.4g} to {high:.4g}"
            level = f"{best!r} at the most probable point"
            lines.append(f"{input_labels(network)[i]} = {level if i in levels_of(network) else numbers}")
        return "\n  ".join(lines)

    def _some_draws(self) -> Floats:
        if not self._rows.draws.shape[1]:
            raise ValueError("no draws were kept; ask for some with draws=")
        return self._rows.draws

    def _columns(self) -> dict[str, Array]:
        """An input's own column holds its mean, and a category's its level at the most probable point."""
        rows, inputs, levels = self._rows, input_labels(self._network), levels_of(self._network)
        more: dict[str, Array] = {}
        for i, name in enumerate(inputs):
            if i not in levels:
                more[f"{name}_std"] = rows.x_std[:, i]
                more |= {f"{name}_{100 * p:g}%": rows.quantiles[:, QUANTILES.index(p), i] for p in _IN_TABLES}
        more |= self._test_columns() | {"ess": rows.ess, "log_evidence": rows.log_evidence} | self._spike_column()
        centres = [
            own if i in levels else rows.mean[:, i] for i, own in enumerate(labelled_columns(self._network, rows.x))
        ]
        return dict(zip([*inputs, *made_unique(more, inputs, "_")], [*centres, *more.values()], strict=True))
