"""Writes a plan file: every section that a request could need. _native/plan/sectioned_file.cpp reads it."""

import hashlib
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from .._graph._network import levels_of
from .._support._arrays import Floats
from .._support._watch import Watch
from ._planner import Planner
from ._sections import (
    ASKED_NETWORK,
    CLOSEST_MODEL,
    FEWEST_STARTS,
    FIT_TABLE,
    LARGE_TABLE,
    OUTPUT_MODEL,
    ROOT_MODEL,
    SEARCHED_NETWORK,
    SMALL_TABLE,
    Fields,
    Section,
    Tagged,
)

VERSION = 3
# Enough for 30 inverses of each target.
_STARTS = 256
_EARLY_RESTARTS = 3
# The role of a controller's section.
_CONTROLS = 4


def _starts(most: int, are_cheap: bool = False) -> Iterator[tuple[Section, int]]:
    sizes = range(max(0, (most - 1) // FEWEST_STARTS).bit_length() + 1)
    return ((Section.STARTS, 2 * size + are_cheap) for size in sizes)


def _needed(planner: Planner) -> Iterator[tuple[Section, int]]:
    def holds(section: Section) -> bool:
        return bool(planner.fields(section, 0, Watch())[0])

    options = planner.options
    yield from ((Section.NETWORK, SEARCHED_NETWORK), (Section.NETWORK, ASKED_NETWORK))
    if not options.searches:
        yield Section.CLOSED_FORM, 0
        return
    yield Section.STANDARD_NETWORK, 0
    if planner.measurement:
        yield from ((Section.MODEL, OUTPUT_MODEL), (Section.NOISE, 0), (Section.TABLE, FIT_TABLE))
        yield from ((Section.PROJECTION, 0), (Section.FIT_TRIAL, 0))
        return
    yield from ((section, 0) for section in (Section.SHORTCUT, Section.PROVER, Section.MARGIN, Section.COST))
    yield from ((Section.MODEL, ROOT_MODEL), (Section.MODEL, CLOSEST_MODEL))
    yield from ((Section.INVERSE_GRID, 0), (Section.EXTREMES, 0))
    if planner.shape:
        yield from ((Section.SHAPE, 0), (Section.SHAPED_CLOSED_FORM, 0))
    yield from _starts(options.starts or _STARTS)
    if options.cost:
        yield from _starts(options.starts or 8 * FEWEST_STARTS, are_cheap=True)
    else:
        yield Section.SAMPLE, 0
    if holds(Section.SHORTCUT):
        yield from ((Section.CLOSED_FORM, 0), (Section.REPAIR, 0))
    if planner.methods.avoids_jacobians:
        yield Section.DIFFICULTY, 0
        return
    yield Section.TABLE, SMALL_TABLE
    if options.restarts is None or options.restarts > _EARLY_RESTARTS:
        yield from ((Section.DIFFICULTY, 0), (Section.TABLE, LARGE_TABLE))
    rehearses_misses = not (options.safeguards or levels_of(planner.network)) and options.max_changes is None
    if rehearses_misses and options.restarts is None:
        yield Section.BOUNDARY, 0
    if rehearses_misses and options.proof_budget is None:
        yield Section.PROOF_TRIAL, 0
    if options.restarts is None and holds(Section.DIFFICULTY):
        yield Section.RESTART_THRESHOLD, 0


class _Pool:
    """Holds each array once, however many sections use it."""

    def __init__(self) -> None:
        self.arrays: list[Floats] = []
        self._numbers: dict[bytes, int] = {}

    def number_of(self, field: Floats | float) -> int:
        array = np.ascontiguousarray(field, "<f8").ravel()
        number = self._numbers.setdefault(hashlib.sha256(array.data).digest(), len(self.arrays))
        if number == len(self.arrays):
            self.arrays.append(array)
        return number


def plan_bytes(planners: list[Planner | None], per_call: Tagged) -> bytes:
    """The planners are those that invert, run the closed form alone, fit, and fit rows that lack no channel."""
    parts = []
    for role, planner in enumerate(planners):
        if planner is not None:
            parts.append((role, Section.SETTINGS, 0, planner.settings(None if role == 1 else per_call)))
            parts += [(role, *place, planner.fields(*place, Watch())) for place in _needed(planner)]
    return _file_of(parts)


def controller_bytes(settings: Fields) -> bytes:
    return _file_of([(_CONTROLS, Section.SETTINGS, 0, settings)])


def _file_of(parts: list[tuple[int, Section, int, Fields]]) -> bytes:
    pool, sections = _Pool(), []
    for role, section, index, fields in parts:
        sections += [role, section, index, len(fields), *map(pool.number_of, fields)]
    arrays = [part for array in pool.arrays for part in ([len(array)], array)]
    body = np.concatenate([[len(pool.arrays)], *arrays, sections], dtype="<f8").tobytes()
    return struct.pack("<8s3Q", b"FINVPLAN", VERSION, 32 + len(body), zlib.crc32(body)) + body
