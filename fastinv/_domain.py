"""Where a network's inputs lie, and how far its outputs spread there."""

from dataclasses import dataclass

import numpy as np

from ._arrays import DType, Floats, frozen
from ._layers import Scaling
from ._network import Network

_PROBES = 256
_RELATIVE_TOL = {4: 1e-4, 8: 1e-6}


@dataclass(frozen=True, eq=False)
class Domain:
    units: Scaling  # from standardised inputs to the user's
    output_spread: Floats
    output_size: Floats

    def default_tol(self, dtype: DType) -> Floats:
        # A target cannot be stated more finely than its dtype resolves it.
        return frozen(
            np.maximum(_RELATIVE_TOL[dtype.itemsize] * self.output_spread, np.finfo(dtype).eps * self.output_size)
        )


def standard_units(network: Network) -> Scaling:
    """The data's mean and deviation, or else the network's own input scaling."""

    def measure() -> Scaling:
        own = np.abs(network._input.scale)
        if network.data is None:
            return Scaling(network._input.offset, frozen(own))
        varies = network.data.min(axis=0) < network.data.max(axis=0)
        centre = np.where(varies, network.data.mean(axis=0), network.data[0])
        return Scaling(frozen(centre), frozen(np.where(varies, network.data.std(axis=0), own)))

    return network._remember("units", measure)


def domain_of(network: Network) -> Domain:
    def measure() -> Domain:
        units, random = standard_units(network), np.random.default_rng(0)
        if network.data is None:
            probes = units.outer(random.standard_normal((_PROBES, network.n_inputs)))
        else:
            probes = network.data[random.permutation(len(network.data))[: 4 * _PROBES]]
        outputs = network(probes, threads=1)
        with np.errstate(all="ignore"):
            spread, size = outputs.std(axis=0), np.abs(outputs).max(axis=0)
        # An output that never moved, or overflowed, has only its scaling to go by.
        known = np.isfinite(spread) & (spread > 1e-14 * size)
        return Domain(
            units, np.where(known, spread, np.abs(network._output.scale)), np.where(np.isfinite(size), size, 0)
        )

    return network._remember("domain", measure)
