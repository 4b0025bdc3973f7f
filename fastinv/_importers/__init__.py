"""Networks from files and from other libraries' models."""

import os

from numpy.typing import ArrayLike

from .._network import Network


def load(source: object, data: ArrayLike | None = None) -> Network:
    """A network from a file that `Network.save` wrote, or from a fitted scikit-learn `MLPRegressor`.

    `data` is a sample of the training inputs, as for `Network.with_data`.
    """
    if isinstance(source, Network):
        network = source
    elif isinstance(source, str | os.PathLike):
        try:
            network = Network._restore(source)
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(source)}: {error}") from None
    elif any(base.__module__.startswith("sklearn.") for base in type(source).__mro__):
        from ._sklearn import from_sklearn

        network = from_sklearn(source)
    else:
        raise TypeError(f"cannot load a {type(source).__name__}; give its weights to Network.from_arrays")
    return network if data is None else network.with_data(data)
