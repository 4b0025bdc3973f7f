"""The public entries to fits and posteriors."""

import copy
import inspect
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..._cuda._foreign import Foreign
from ..._cuda._gpu import checked_device
from ..._graph._network import Network, require_network
from ..._kernels import MOST_DRAWS
from ..._planning._folding import is_worth_a_plan
from ..._problem._alignment import aligned, in_row_order, own_targets, row_index
from ..._problem._box import Bounds
from ..._problem._noise import Measurement, measurement_noise
from ..._problem._prior import differs_by_row, parse_prior
from ..._problem._target_table import output_rows
from ..._support._arrays import whole_number
from ..._support._lazy import cached_property
from ..._support._watch import Watch, checked_time_limit
from .._images import gathered
from .._kept import kept
from ._engine import FitEngine
from ._images import fit_pixels
from ._posterior import Posterior
from ._result import Fit

_PICKLE_VERSION, _MOST_KINDS_OF_PRIOR = 1, 16
# From the number of rows, their labels, and the noise, the prior and the bounds.
_Choice = Callable[..., tuple[FitEngine, Measurement, Bounds | None]]


def _checked_draws(draws: object) -> int:
    return whole_number(draws, "draws", 0, MOST_DRAWS)


def _fitted(
    net: Network, device: str, choose: _Choice, measurements: Any, watch: Watch, draws: int | None, **per_row: Any
) -> Any:
    """Of flat rows."""
    prior, groups = per_row.pop("prior"), per_row.pop("groups")
    as_given = per_row["fixed"]
    if foreign := Foreign(device, net, (measurements, per_row)) if checked_device(device) else None:
        measurements = foreign.with_stand_ins(measurements)
        per_row = {name: foreign.with_stand_ins(value, name == "bounds") for name, value in per_row.items()}
    given = {"measurements": own_targets(net, measurements, "measurements"), **per_row}
    given = dict(zip(given, aligned(net, **given), strict=True))
    measurements = given["measurements"]
    n_rows = len(output_rows(measurements, net, "measurements")[0])
    index = None if prior is groups is None else row_index(net, n_rows, **given)
    engine, how, bounds = choose(n_rows, index, noise=given["noise"], prior=prior, bounds=given["bounds"])
    known = {
        "x0": given["x0"],
        "fixed": given["fixed"],
        "bounds": bounds,
        "groups": in_row_order(index, groups, "groups"),
    }
    return engine(measurements, watch, how, foreign=foreign, draws=draws, fixed_as_given=as_given, **known)


class Fitter:
    """Plans once, then fits any number of measurements, one or many at a time. Threads may share one.

    Args:
        net: The network.
        noise: The measurements' standard deviation: one, one per output, or one per row and output. Or their
            covariance matrix, "poisson" for counts, or `relative(share, floor)`. If left out, each row's is estimated
            from its residual, as equal in all outputs.
        prior: A dict of frozen `scipy.stats` distributions by input, whose parameters may differ by row; or one
            `multivariate_normal`. They are cut off at the bounds, and the fit is the most probable point.
        shared: Inputs that the rows of a group have in common.
        keep: Adds an axis with so many distinct optima, the best first.
        validation: Inputs that the network was not trained on, and their true outputs. Its error there is added.
        skip_nan: Leaves out channels that are NaN. Otherwise their row is INVALID.
        robust: Finds spikes, and leaves them out.
        covariance: Keeps the covariance of x.
        restarts: The number of starts after the first. By default, a rehearsal tells, and doubtful rows get more.

    The other arguments are those of `Inverter`.

    >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
    >>> fitter = fi.Fitter(net, noise=0.1)
    >>> fitter([0.9, 1.1]).x.round(3)
    array([1.])
    """

    __module__ = "fastinv"  # as pickles name it

    def __init__(
        self,
        net: Network,
        *,
        noise: Any = None,
        prior: Any = None,
        bounds: Bounds | None = None,
        fixed: Any = None,
        constraints: Any = None,
        shared: Any = None,
        keep: int | None = None,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        skip_nan: bool = False,
        robust: bool = False,
        covariance: bool = False,
        max_iter: int = 100,
        restarts: int | None = None,
        threads: int | None = None,
        seed: int = 0,
        progress: bool = False,
        time_limit: float | None = None,
        device: str = "cpu",
    ) -> None:
        require_network(net)
        options: dict[str, Any] = {
            "noise": noise,
            "prior": prior,
            "bounds": bounds,
            "constraints": constraints,
            "shared": shared,
        }
        options |= {"validation": validation, "skip_nan": skip_nan, "robust": robust, "covariance": covariance}
        options |= {"keep": keep, "max_iter": max_iter, "restarts": restarts, "threads": threads, "seed": seed}
        options |= {"progress": progress, "device": device}
        # Later plans and pickles are made from these, whatever has become of the caller's arrays.
        self._network, self._options = net, copy.deepcopy(options)
        engine = self._engine = FitEngine(net, None, fixed=fixed, **self._options)
        how, self._with_priors = engine.measurement, dict[tuple[bool, bytes], FitEngine]()
        # What differs by row is passed with each call, where it is lined up with the measurements.
        by_row = {
            "noise": how.noise.is_by_row,
            "prior": differs_by_row(how.prior),
            "bounds": engine.bounds is not None,
        }
        defaults = {name: self._options[name] for name, differs in by_row.items() if differs}
        defaults |= {"fixed": fixed, "time_limit": checked_time_limit(time_limit)}
        self._defaults = {name: value for name, value in defaults.items() if value is not None}
        is_slow = self._defaults.keys() - {"fixed"} or progress or net.categories or constraints
        self._is_quick = not (is_slow or engine.engine.may_fold)

    def __call__(
        self,
        measurements: Any,
        *,
        x0: ArrayLike | None = None,
        bounds: Bounds | None = None,
        fixed: Any = None,
        noise: ArrayLike | None = None,
        prior: Any = None,
        groups: ArrayLike | None = None,
        time_limit: float | None = None,
    ) -> Fit:
        """Fits `measurements`: one vector, or an array with any leading axes. See docs/tables.md for other containers.

        Args:
            x0: One more start, which comes first.
            bounds, fixed, noise, prior, time_limit: They replace the fitter's for this call. The noise is deviations.
            groups: A label for each row, for the shared inputs. By default, all rows are one group.
        """
        if self._is_quick and noise is prior is groups is None and bounds is None and time_limit is None:
            known = self._defaults.get("fixed") if fixed is None else fixed
            if (one := self._engine.fit_one(measurements, x0, known)) is not None:
                return one
        given = {"x0": x0, "fixed": fixed, "bounds": bounds, "noise": noise, "prior": prior, "groups": groups}
        return cast(Fit, self._answer(measurements, None, time_limit=time_limit, **given))

    def posterior(
        self,
        measurements: Any,
        *,
        draws: int = 200,
        x0: ArrayLike | None = None,
        bounds: Bounds | None = None,
        fixed: Any = None,
        noise: ArrayLike | None = None,
        prior: Any = None,
        time_limit: float | None = None,
    ) -> Posterior:
        """Draws from each measurement's posterior. The arguments are those of a call, and of `posterior`.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.Fitter(net, noise=0.1).posterior([0.9, 1.1]).draws.shape
        (200, 1)
        """
        given = {"x0": x0, "fixed": fixed, "bounds": bounds, "noise": noise, "prior": prior, "groups": None}
        return cast(Posterior, self._answer(measurements, _checked_draws(draws), time_limit=time_limit, **given))

    def _answer(self, measurements: Any, draws: int | None, **given: Any) -> Any:
        given |= {name: value for name, value in self._defaults.items() if given[name] is None}
        watch, net = Watch.allowing(given["time_limit"]), self._network
        if pixels := gathered(net, measurements=measurements, **given):
            return fit_pixels(
                partial(self._answer, draws=draws),
                net,
                pixels,
                in_one_block=bool(self._engine.measurement.shared),
                for_workers=lambda: partial(self._for_workers()._answer, draws=draws),
            )
        del given["time_limit"]
        return _fitted(net, self._options["device"], self._choose, measurements, watch, draws, **given)

    def __getstate__(self) -> tuple[int, Network, dict[str, Any]]:
        """The arguments, so that a pickle outlives the layout."""
        return _PICKLE_VERSION, self._network, self._options | self._defaults

    def __setstate__(self, state: tuple[int, Network, dict[str, Any]]) -> None:
        if state[0] > _PICKLE_VERSION:
            raise ValueError(f"the fitter has format version {state[0]}, from a later fastinv; upgrade")
        Fitter.__init__(self, state[1], **state[2])

    def _for_workers(self) -> "Fitter":
        """Dask spreads the blocks over the CPUs, and brings their part of what differs by row."""
        options: dict[str, Any] = self._options | {"threads": self._options["threads"] or 1, "progress": False}
        options.update(dict.fromkeys(self._defaults))
        return Fitter(self._network, **options)

    @cached_property
    def _for_any_noise(self) -> FitEngine:
        options: dict[str, Any] = {**self._options, "noise": np.ones((2, 1))}
        return FitEngine(self._network, None, **options)

    def _choose(
        self, n_rows: int, index: Any, *, noise: Any, prior: Any, bounds: Any
    ) -> tuple[FitEngine, Measurement, Bounds | None]:
        engine = self._engine if noise is None else self._for_any_noise
        how = engine.measurement
        if noise is not None:
            own = measurement_noise(noise, self._network, n_rows)
            if own.deviations is None or own.factors.size:
                raise ValueError("a call takes deviations only; give a covariance or a law of the noise to Fitter")
            how = replace(how, noise=replace(how.noise, deviations=own.deviations))
        if prior is not None:
            how = replace(how, prior=parse_prior(prior, self._network, how.shared, n_rows, index))
            kinds = tuple(term.left_to_requests() for term in how.prior)
            if not (known := self._with_priors.get(key := (noise is None, pickle.dumps(kinds)))):
                if len(self._with_priors) >= _MOST_KINDS_OF_PRIOR:
                    self._with_priors.clear()
                known = self._with_priors[key] = engine.with_prior(kinds)
            engine = known
        return engine, how, bounds


def fit(
    net: Network,
    measurements: ArrayLike,
    *,
    noise: Any = None,
    prior: Any = None,
    bounds: Bounds | None = None,
    x0: ArrayLike | None = None,
    fixed: Any = None,
    constraints: Any = None,
    shared: Any = None,
    groups: ArrayLike | None = None,
    keep: int | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    skip_nan: bool = False,
    robust: bool = False,
    covariance: bool = False,
    max_iter: int = 100,
    restarts: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
    time_limit: float | None = None,
    device: str = "cpu",
) -> Fit:
    """The inputs, within the bounds, whose outputs fit each noisy measurement best. It works in float64.

    The arguments are those of `Fitter` and of its call.

    >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
    >>> fit = fi.fit(net, [0.9, 1.1], noise=0.1)
    >>> fit.x.round(3), fit.x_std.round(3)
    (array([1.]), array([0.071]))
    """
    return cast(Fit, _answer_once(draws=None, **locals()))


def posterior(net: Network, measurements: ArrayLike, *, draws: int = 200, **options: Any) -> Posterior:
    """Draws from the posterior of the inputs, given each noisy measurement, and says whether to trust them.

    Args:
        draws: So many are kept for each row. With 0 there are only the means, deviations, quantiles and evidence.
        options: Those of `fit`, except `shared`, `groups`, `keep` and `covariance`.

    >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
    >>> p = fi.posterior(net, [0.9, 1.1], noise=0.1, bounds=(0, 2))
    >>> p.mean.round(1), p.std.round(2)
    (array([1.]), array([0.07]))
    """
    (given := inspect.signature(fit).bind(net, measurements, **options)).apply_defaults()
    return cast(Posterior, _answer_once(draws=_checked_draws(draws), **given.arguments))


def _engine_for(net: Network, options: dict[str, Any], n_rows: int, index: Any) -> FitEngine:
    return FitEngine(net, n_rows, index, **options)


def _answer_once(
    net: Network, measurements: Any, *, draws: int | None, time_limit: float | None, **options: Any
) -> Any:
    watch = Watch.allowing(time_limit)
    require_network(net)
    per_row = {name: options.pop(name) for name in ("x0", "fixed", "bounds", "noise", "prior", "groups")}
    if pixels := gathered(net, measurements=measurements, time_limit=time_limit, **per_row):
        call = partial(_answer_once, net, draws=draws, **options)
        for_workers = partial(partial, call, threads=options["threads"] or 1, progress=False)
        return fit_pixels(call, net, pixels, in_one_block=options["shared"] is not None, for_workers=for_workers)

    def choose(n_rows: int, index: Any, **given: Any) -> tuple[FitEngine, Measurement, None]:
        if is_worth_a_plan(net, per_row["fixed"]):
            engine = FitEngine(net, n_rows, index, fixed=per_row["fixed"], **given, **options)
        else:
            engine = kept(net, _engine_for, given | options, n_rows, index)
        return engine, engine.measurement, None

    return _fitted(net, options["device"], choose, measurements, watch, draws, **per_row)
