"""What a fit returns."""

from itertools import compress
from typing import Any

import numpy as np

from ..._graph._network import input_labels, levels_of, output_labels
from ..._graph._units import labelled_columns
from ..._kernels import Fits
from ..._problem._box import Box
from ..._problem._noise import Law
from ..._problem._status import Verdict
from ..._support._arrays import Array, Floats
from ..._support._names import made_unique
from .._plot import thinned
from .._result import outputs_at
from ._fitted import Field, Fitted, checked_level
from ._plot import deviations_of, figure_of_fits
from ._summary import FitSummary, unidentified


def interval_of(rows: Fits, box: Box, level: float) -> tuple[Floats, Floats]:
    """From below the lowest of the optima that fit about as well to above the highest."""
    from scipy import special

    share = (1 + level) / 2
    factor = np.where(np.isnan(rows.noise), special.ndtri(share), special.stdtrit(rows.dof, share))[:, None]
    # The core has added as much as the furthest one needs at 95%.
    reach = factor * np.maximum(rows.x_std - np.maximum(rows.below, rows.above) / special.ndtri(0.975), 0)
    reach[rows.x_std == 0] = 0
    # A fixed input may lie beyond the data's range.
    low, high = np.minimum(box.low, rows.x), np.maximum(box.high, rows.x)
    return np.maximum(rows.x - rows.below - reach, low), np.minimum(rows.x + rows.above + reach, high)


def _listed(flags: Array, names: list[str]) -> Array:
    """For each row, the names that it flags. NumPy sorts rows of bytes far faster as strings."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    _, firsts, places = np.unique(packed.view(f"S{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return np.array([" ".join(compress(names, flags[row])) for row in firsts], object)[places]


class Fit(Fitted):
    """One fit per measurement. For a single vector, the fields have no batch axis.

    Measurements with several leading axes give fields with those, and xarray's give labelled ones.

    Attributes:
        x, x_std: The best inputs, and their standard errors: infinite where the outputs cannot tell, 0 where held.
        y: The network's outputs at x.
        chi2, dof, p_value: The weighted sum of squares, its degrees of freedom, and the chance of a larger one.
        cost: What the fit minimises: -2 log of the likelihood and the prior, up to a constant.
        noise: The deviation that was estimated from the residual; NaN if the noise was given.
        verdict, success: A `Verdict`, and whether it is GOOD, UNTESTED or AMBIGUOUS.
        on_bound, identifiable: For each input. It is not identifiable if its error exceeds its spread in the data
            or the box, or if optima that fit about as well differ in it.
        covariance: Of x, if it was asked for.
        spikes: For a robust fit, the channels that were left out.
        steps, stop: The steps over all starts, and the `Stop` that ended the best fit, or else TIME_LIMIT.
    """

    x_std, cost, on_bound, identifiable, covariance = Field(), Field(), Field(), Field(), Field()

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Lower and upper ends for x, within the bounds. They come from Student's t where the noise was estimated.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> np.round(fi.fit(net, [0.9, 1.1], noise=0.1).interval(0.95), 2).tolist()
        [[0.86], [1.14]]
        """
        problem = self._problem if self._keep is None else self._problem[self._origins()]
        assert problem.box
        lower, upper = interval_of(self._rows, problem.box, checked_level(level))
        return self._shaped(lower), self._shaped(upper)

    def plot(self) -> Any:
        """A matplotlib figure of the measurement, the model and the residual. Of many rows, their medians and spread.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.fit(net, [0.9, 1.1], noise=0.1).plot().savefig("fit.png")
        """
        places = thinned(np.arange(len(self)))
        origins, rows, index = self._origins()[places], self._rows, self._index()
        problem, model = self._problem[origins], outputs_at(self._network, rows.x[places])
        names = [
            f"row {label}" * (self._problem.n_rows > 1) for label in (origins if index is None else index[origins])
        ]
        if self._keep is not None:
            names = [
                f"{name}, optimum {k % self._keep}".removeprefix(", ") for name, k in zip(names, places, strict=True)
            ]
        title = f"{len(self):,} fits"
        if len(self) == 1:
            title = f"{Verdict(rows.verdict[0]).name}: χ² = {rows.chi2[0]:.3g} on {rows.dof[0]:g} degrees of freedom"
        axis = (self._coordinates and self._coordinates.bands) or ("output", output_labels(self._network))
        return figure_of_fits(
            problem.ends()[0], model, deviations_of(problem, model, self._measurement), names, axis, title
        )

    def __repr__(self) -> str:
        best = self if self._keep is None else self[..., 0]
        each = "" if self._keep is None else f", up to {self._keep} optima each"
        lines = [f"Fit: {len(best):,} measurement{'s' * (len(best) != 1)}{each}"]
        lines += self._added_to(FitSummary()).lines(self._measurement.has_validation)
        if isinstance(best.verdict, Verdict):
            values = enumerate(labelled_columns(self._network, best._rows.x)[:12])
            lines += [
                f"{input_labels(self._network)[i]} = "
                + (repr(x) if i in levels_of(self._network) else f"{x:.6g} +- {best._rows.x_std[0, i]:.2g}")
                for i, (x,) in values
            ]
        return "\n  ".join(lines)

    def _columns(self) -> dict[str, Array]:
        rows, inputs = self._rows, input_labels(self._network)
        more = {f"{name}_std": errors for name, errors in zip(inputs, rows.x_std.T, strict=True)} | self._test_columns()
        for name, flags in (("on_bound", rows.on_bound), ("not_identifiable", unidentified(rows))):
            more[name] = _listed(flags, inputs)
        more |= self._spike_column()
        # Otherwise it is chi-square.
        if self._measurement.prior or self._measurement.noise.law != Law.NORMAL:
            more["cost"] = rows.cost
        columns = [*labelled_columns(self._network, rows.x), *more.values()]
        return dict(zip([*inputs, *made_unique(more, inputs, "_")], columns, strict=True))
