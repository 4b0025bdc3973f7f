"""The shape of the training data, for searches that stay near it. _native/search/data_shape.hpp has the model."""

import math
from dataclasses import dataclass

import numpy as np

from .._graph._added_inputs import open_mask
from .._graph._layers import Layer
from .._graph._network import levels_of, summary_of
from .._graph._stand_ins import Distances
from .._support._arrays import DType, Floats
from ._domain import Domain
from ._inverse_grid import output_dimensions
from ._relations import MOST_RELATIONS, data_relations
from ._sections import Fields, layer_fields
from ._starts import off_corners, small_table_size, stores_jacobians

# A patch's directions. Each costs a step two products with the inputs for every output.
_MOST_RANK = 12
# The stand-ins in a patch, for each input and in all. Fewer follow a bend more closely, and tell its directions worse.
_POINTS_PER_INPUT, _FEWEST_POINTS, _MOST_POINTS = 3, 16, 64
# The least deviation of a patch in any direction, against its widest. Less keeps nearer, and makes steps longer.
_LEAST_FLOOR = 0.25
# How far an answer may lie from its start, in radii of the stand-ins. Less takes more attempts; more lets it stray.
_REACH = 6
# Of the data's spacing: how near a stand-in the closed form must answer. More lets it answer further from the data.
_NEAR = 0.85
# With more relations, a step that need not solve for them is much quicker.
_FEW_RELATIONS = 2
# By item size: how closely a search meets a relation that holds exactly.
_LEAST_SLACK = {4: 2e-6, 8: 1e-10}


@dataclass(frozen=True, eq=False)
class DataShape:
    """All is in the domain's standardised inputs."""

    domain: Domain
    points: Floats
    radii: Floats
    spacing: float
    relations: Floats | None  # orthonormal rows; None if they cannot be told

    @property
    def may_have_relations(self) -> bool:
        return self.relations is None or len(self.relations) > 0

    @property
    def leaves_freedom(self) -> bool:
        """Whether a point target does."""
        box = self.domain.box
        return bool(output_dimensions(self.domain) < np.count_nonzero(box.low < box.high))

    @property
    def is_dear_and_optional(self) -> bool:
        """Whether steering would slow a point target by half or more, and keep no relation among inputs that vary."""
        relations = data_relations(self.domain.network)
        is_dear = output_dimensions(self.domain) >= 3 or self.points.shape[1] > _MOST_RANK
        return is_dear and relations is not None and not len(relations)

    @property
    def known_relations(self) -> Floats:
        return np.empty((0, self.points.shape[1])) if self.relations is None else self.relations

    @property
    def suits_closed_form(self) -> bool:
        """With fewer outputs, first guesses are about as quick, and they follow a bend."""
        return self.leaves_freedom and self.relations is not None and output_dimensions(self.domain) >= 3

    def is_near(self, x: Floats) -> bool:
        """Whether these inputs, in the user's units, all keep the relations, and nearly all lie among the stand-ins."""
        points, values = self.domain.units.inner(x), self.points @ self.known_relations.T
        if np.any(np.abs(points @ self.known_relations.T - values.mean(axis=0)) > np.ptp(values, axis=0) + 1e-4):
            return False
        return self.is_among_stand_ins(x)

    def is_among_stand_ins(self, x: Floats) -> bool:
        """Of nearly all of these inputs."""
        squares = Distances(self.points)(self.domain.units.inner(x)).min(axis=1)
        return bool(np.mean(squares > (_NEAR * self.spacing) ** 2) <= 0.05)


def shape_of(domain: Domain) -> DataShape | None:
    """None without data, or where the data fills its box, so that every answer is about as near as any other."""
    if (summary := summary_of(domain.network)) is None:
        return None
    box, columns, relations = domain.box, summary.columns, data_relations(domain.network)
    is_let_go = (columns.least == columns.most) & (box.low < box.high) & ~open_mask(domain.network)
    is_let_go[list(levels_of(domain.network))] = False
    if relations is not None and len(relations) + np.count_nonzero(is_let_go) <= MOST_RELATIONS:
        constants = np.arange(len(is_let_go)) == np.flatnonzero(is_let_go)[:, None]
        relations = np.linalg.qr(np.vstack([relations * domain.units.scale, constants]).T)[0].T
    else:
        relations = None
    stand_ins = summary.stand_ins
    shape = DataShape(domain, domain.units.inner(stand_ins.points), stand_ins.radii, stand_ins.spacing, relations)
    return shape if stand_ins.is_thin or shape.may_have_relations else None


def _factors(local: Floats, keeps_span: bool) -> Floats:
    """For each group of centred points, the floor and the directions of its probabilistic PCA."""
    n_inputs, total = local.shape[2], np.einsum("pki,pki->p", local, local)
    if n_inputs <= _MOST_RANK:
        directions = np.asarray(np.linalg.qr(local, mode="r"))
    else:
        # A randomised range finder, with one power iteration.
        sketch = local @ np.random.default_rng(0).standard_normal((n_inputs, _MOST_RANK))
        directions = np.linalg.qr(local @ (local.mT @ sketch))[0].mT @ local
    products = directions @ directions.mT
    explained = np.maximum(np.einsum("pkk->p", products), 1e-100)
    widest = np.maximum(np.einsum("pkl,pkl->p", products, products) / explained, 1e-100)
    floors = np.sqrt(np.clip((total - explained) / n_inputs / widest, _LEAST_FLOOR**2, 1))
    # Only a patch's proportions count, so that a step's length is about that in the inputs.
    directions /= np.sqrt(widest)[:, None, None]
    if n_inputs <= _MOST_RANK and not keeps_span:
        # The directions can hold the floor too, which halves the work of a step.
        covariances = directions.mT @ directions + floors[:, None, None] ** 2 * np.eye(n_inputs)
        directions, floors = np.linalg.cholesky(covariances).mT, 0 * floors
    return np.column_stack([floors, directions.reshape(len(local), -1)])


def _starts(shape: DataShape) -> tuple[Floats, Floats]:
    """Stand-ins within the box, as many as a table takes, and what counts against each."""
    domain, box = shape.domain, shape.domain.standard_box
    inside = np.clip(shape.points, box.low, box.high)
    outside = np.linalg.norm(inside - shape.points, axis=1)
    # Where the box holds few, the nearest others are moved in.
    kept = np.flatnonzero(outside <= np.sort(outside)[len(outside) // 8])
    kept = np.resize(kept, min(small_table_size(domain), 1 << max(4, math.ceil(math.log2(len(kept))))))
    points = domain.with_outputs(off_corners(domain, inside[kept]))
    return np.ascontiguousarray(points), np.hypot(shape.radii[kept], outside[kept])


def shape_fields(shape: DataShape, keys: Layer, dtype: DType, has_plain_moves: bool, steers_points: bool) -> Fields:
    """`has_plain_moves` is whether the user has said nothing of how to count or limit a move."""
    (starts, remoteness), n_inputs = _starts(shape), shape.points.shape[1]
    relations = shape.known_relations
    begins_in_span = shape.relations is None or len(relations) > _FEW_RELATIONS
    values = shape.points @ relations.T
    levels = values.mean(axis=0)
    slacks = np.abs(values - levels).max(axis=0) + _LEAST_SLACK[dtype.itemsize]

    size = min(int(np.clip(_POINTS_PER_INPUT * n_inputs, _FEWEST_POINTS, _MOST_POINTS)), len(shape.points))
    n_patches = 1 if size == len(shape.points) else min(2 * len(shape.points) // size, len(starts))
    members = Distances(shape.points)(starts[:n_patches]).argpartition(size - 1, axis=1)[:, :size]
    local = (shape.points - (values - levels) @ relations)[members]
    local -= local.mean(axis=1, keepdims=True)
    local[..., list(levels_of(shape.domain.network))] = 0
    factors, patches = _factors(local, begins_in_span), Distances(starts[:n_patches])(starts).argmin(axis=1)
    return [
        *(len(starts), steers_points, has_plain_moves and len(relations) > 0, _REACH * float(np.median(shape.radii))),
        *(starts, patches.astype(np.float64), remoteness, n_patches, factors[0, 1:].size // n_inputs, factors),
        *(len(relations), np.ascontiguousarray(relations), levels, slacks),
        *(begins_in_span, stores_jacobians(shape.domain)),
        *layer_fields(keys),
    ]
