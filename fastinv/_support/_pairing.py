"""Pairs the rows of pandas objects by their index labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._names import listing


def is_default(index: Any) -> bool:
    """Whether it only counts the rows, and so labels none."""
    return index.dtype.kind in "iu" and not index.hasnans and np.array_equal(index, np.arange(len(index)))


def _order(values: Any, what: str, wanted: Any, other: str) -> NDArray[Any]:
    """Where each wanted label is."""
    own, theirs = np.split(values.index.append(wanted).factorize(use_na_sentinel=False)[0], 2)
    by_own, by_theirs = np.argsort(own, kind="stable"), np.argsort(theirs, kind="stable")
    advice = "give them the same labels, or drop one's with reset_index(drop=True) to pair the rows by position"
    if not np.array_equal(own[by_own], theirs[by_theirs]):
        extra, missing = values.index[~np.isin(own, theirs)], wanted[~np.isin(theirs, own)]
        faults = [f"only {name} has {listing(at[:3])}" for name, at in ((what, extra), (other, missing)) if len(at)]
        fault = ", and ".join(faults) or "they repeat different labels"
        raise ValueError(f"the rows of {what} and {other} cannot be paired: {fault}; {advice}")
    firsts = np.unique(own, return_index=True)[1]
    if len(firsts) < len(own) and not values.iloc[firsts[own]].equals(values):
        repeated = values.index[values.index.duplicated()].unique()[:3]
        raise ValueError(
            f"the rows of {what} and {other} cannot be paired: their order differs, and several rows have the label "
            f"{listing(repeated)}; {advice}"
        )
    return np.asarray(by_own[np.argsort(by_theirs)])


def paired(named: Sequence[tuple[str, Any]]) -> list[Any]:
    """Frames and Series, each with its name for messages, in the order of the first that has labels.

    One row alone serves all the others, and a default index goes by position. Only beside its own numbers in another
    order, as after sorting a frame, does it label rows. Lengths that differ are left to the caller.
    """
    labelled = [(what, values.index) for what, values in named if len(values) > 1 and not is_default(values.index)]
    if not labelled:
        return [values for _, values in named]
    other, wanted = labelled[0]
    if is_shuffled := wanted.dtype.kind in "iu" and is_default(wanted.sort_values()):
        wanted = next(values.index for _, values in named if len(values) == len(wanted))

    def arranged(what: str, values: Any) -> Any:
        if len(values) != len(wanted) or values.index.equals(wanted) or (is_default(values.index) and not is_shuffled):
            return values
        return values.iloc[_order(values, what, wanted, other)]

    return [arranged(what, values) for what, values in named]
