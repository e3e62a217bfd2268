"""Regions of points, with no knowledge of what the coordinates mean.

A search sees a bounded region as the image of the unit cube under `from_cube`. What the cube
cannot express is left to the region's `margins`, which are not negative inside it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any, Self

import numpy as np

from rarebayes.closed_forms import checks
from rarebayes.closed_forms.checks import Array, Seed
from rarebayes.closed_forms.imprecise import polytopes

MAX_DIMENSION = 500
MOST_LISTED_CORNERS = 256
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Curved:
    """A curved limit: `holds(points)` decides, and smooth `margins(points)` guide a search."""

    holds: Callable[[Array], Array]
    margins: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """Points are arrays whose last axis has a value for every coordinate, fixed ones included."""

    lower: Array
    upper: Array
    curved: Curved | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.lower) > MAX_DIMENSION:
            raise ValueError(
                f"This set has {len(self.lower):,} parameters, and the limit is {MAX_DIMENSION}. "
                "Use fewer coefficients."
            )
        self.lower.flags.writeable = self.upper.flags.writeable = False

    @property
    @abstractmethod
    def cube_size(self) -> int:
        """The number of coordinates of the cube."""

    @abstractmethod
    def from_cube(self, u: Array) -> Array:
        """Map points of the unit cube into the region's bounds."""

    @abstractmethod
    def to_cube(self, point: Array) -> Array:
        """Return a point of the cube that maps to this one."""

    @abstractmethod
    def pull_back(self, u: Array, gradient: Array) -> Array:
        """Turn a gradient at `from_cube(u)` into a gradient in the cube."""

    @abstractmethod
    def cut(self, normal: Array, offset: float) -> "Region":
        """Return the part in which normal · x ≤ offset."""

    @abstractmethod
    def _encloses(self, point: Array) -> bool: ...

    @abstractmethod
    def _random_cube(self, size: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _pattern(self, size: int) -> Array:
        """Return corners and evenly spread points of the cube, where they are few enough."""

    @property
    @abstractmethod
    def corners(self) -> Array | None:
        """The corners, curved limits aside; None if there are too many to list."""

    @property
    def free(self) -> Array:
        """Which coordinates vary."""
        return self.lower < self.upper

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower).all() and np.isfinite(self.upper).all())

    @property
    def fills_cube(self) -> bool:
        """Whether every point of the cube maps to a member."""
        return self.curved is None

    def margins(self, points: Array) -> Array:
        return self.curved.margins(points) if self.curved else points[..., :0]

    def admits(self, points: Array) -> Array:
        """Return which images of the cube are members."""
        return self.curved.holds(points) if self.curved else np.ones(points.shape[:-1], dtype=bool)

    def contains(self, point: Any) -> bool:
        """Return whether the point is a member, up to rounding."""
        point = np.asarray(point, dtype=float)
        slack = TOLERANCE * np.abs(point)
        within = np.all((point >= self.lower - slack) & (point <= self.upper + slack))
        return bool(within and self._encloses(point) and self.admits(point))

    def limited(self, curved: Curved) -> Self:
        return replace(self, curved=curved)

    def within(self, lower: Any, upper: Any) -> "Region":
        """Return the part that lies between two points."""
        region: Region = self
        lower, upper, _ = np.broadcast_arrays(lower, upper, self.lower)
        for axis, unit in enumerate(np.eye(len(lower))):
            if lower[axis] > self.lower[axis]:
                region = region.cut(-unit, -lower[axis])
            if upper[axis] < self.upper[axis]:
                region = region.cut(unit, upper[axis])
        return region

    def searchable(self) -> "Region":
        """Return the same points in the form that is best to search."""
        return self

    def sample(self, size: int, random_seed: Seed = None) -> Array:
        """Return random members of a bounded region. They reach everywhere, but not evenly."""
        region, rng = self.searchable(), np.random.default_rng(random_seed)
        return region.from_cube(region._members(size, rng))

    def spread(self, size: int) -> Array:
        """Return about `size` members' places in the cube: corners, edges and interior."""
        pattern = self._pattern(size)
        pattern = pattern[self.admits(self.from_cube(pattern))]
        if self.cube_size == 0 or len(pattern) >= size:
            return pattern
        return np.concatenate(
            [pattern, self._members(size - len(pattern), np.random.default_rng(0))]
        )

    def _members(self, size: int, rng: np.random.Generator) -> Array:
        if self.fills_cube:
            return self._random_cube(size, rng)
        drawn = self._random_cube(4 * size + 16, rng)
        inside = self.admits(self.from_cube(drawn))
        drawn[~inside] = self.repair(drawn[~inside])
        return drawn[np.argsort(~inside, kind="stable")[:size]]

    @cached_property
    def anchor(self) -> Array:
        """The place in the cube of a member well inside the region."""
        tried = np.concatenate(
            [self._pattern(4096), self._random_cube(4096, np.random.default_rng(0))]
        )
        inside = tried[self.admits(self.from_cube(tried))]
        if not len(inside):
            raise polytopes.EmptySetError
        central = inside[np.argmin(((inside - inside.mean(axis=0)) ** 2).sum(axis=1))]
        return inside.mean(axis=0) if self.admits(self.from_cube(inside.mean(axis=0))) else central

    def repair(self, u: Array) -> Array:
        """Move rows of `u` towards the anchor until they are members."""
        rows, even = np.arange(len(u)), np.linspace(0, 1, 33)
        outside, inside = u, np.broadcast_to(self.anchor, u.shape)
        for steps in (np.append(0, np.geomspace(1e-14, 1, 32)), even, even):
            path = outside[:, None] + steps[:, None] * (inside - outside)[:, None]
            path[:, -1] = inside
            first = self.admits(self.from_cube(path)).argmax(axis=1)
            outside, inside = path[rows, np.maximum(first - 1, 0)], path[rows, first]
        return inside


@dataclass(frozen=True, eq=False)
class Box(Region):
    """Each coordinate lies in its own range. A wide range is searched on a logarithmic scale."""

    @classmethod
    def between(cls, lower: Any, upper: Any) -> "Box":
        lower, upper = checks.as_floats("lower", lower), checks.as_floats("upper", upper)
        checks.require("lower", lower, lower <= upper, "a range is (least, greatest)")
        return cls(lower, upper)

    @cached_property
    def cube_size(self) -> int:  # type: ignore[override]
        return int(self.free.sum())

    @cached_property
    def _warp(self) -> tuple[Array, Array, Array]:
        """x = unit × sinh(start + length × u): linear within `unit` of 0, logarithmic beyond."""
        lower, upper = self.lower[self.free], self.upper[self.free]
        nearest = np.minimum(np.abs(lower), np.abs(upper))
        at_zero = np.minimum((upper - lower) / 100, 1)
        unit = np.select([nearest == 0, (lower < 0) & (upper > 0)], [at_zero, 4.0], nearest)
        start = np.arcsinh(lower / unit)
        return unit, start, np.arcsinh(upper / unit) - start

    def _free_values(self, u: Array) -> Array:
        unit, start, length = self._warp
        return unit * np.sinh(start + length * u)

    def from_cube(self, u: Array) -> Array:
        lower, upper = self.lower[self.free], self.upper[self.free]
        inside = np.minimum(np.maximum(self._free_values(u), lower), upper)
        points = np.empty((*u.shape[:-1], len(self.lower)))
        points[...] = self.lower
        points[..., self.free] = np.where(u <= 0, lower, np.where(u >= 1, upper, inside))
        return points

    def to_cube(self, point: Array) -> Array:
        unit, start, length = self._warp
        return np.clip((np.arcsinh(point[..., self.free] / unit) - start) / (length + 1e-300), 0, 1)

    def pull_back(self, u: Array, gradient: Array) -> Array:
        unit, start, length = self._warp
        return gradient[..., self.free] * unit * length * np.cosh(start + length * u)

    def cut(self, normal: Array, offset: float) -> Region:
        (axes,) = np.nonzero(normal * self.free)
        if len(axes) > 1:
            return Polytope.of(self.lower, self.upper, normal[None], [offset], self.curved)
        room = offset - normal[~self.free] @ self.lower[~self.free]
        lower, upper = self.lower.copy(), self.upper.copy()
        for axis in axes:
            end, tighter = (upper, min) if normal[axis] > 0 else (lower, max)
            end[axis] = tighter(end[axis], room / normal[axis] + 0.0)
        if np.any(lower > upper) or (not len(axes) and room < 0):
            raise polytopes.EmptySetError
        return replace(self, lower=lower, upper=upper)

    @property
    def corners(self) -> Array | None:
        if 2**self.cube_size > MOST_LISTED_CORNERS:
            return None
        return np.array(list(product(*map(np.unique, zip(self.lower, self.upper, strict=True)))))

    def _encloses(self, point: Array) -> bool:
        return True

    def _random_cube(self, size: int, rng: np.random.Generator) -> Array:
        return rng.random((size, self.cube_size))

    def _pattern(self, size: int) -> Array:
        if self.cube_size == 0:
            return np.zeros((1, 0))
        steps = int(size ** (1 / self.cube_size) + 1e-9)
        if steps >= 2:
            return np.array(list(product(np.linspace(0, 1, steps), repeat=self.cube_size)))
        some = np.random.default_rng(0).integers(2, size=(size // 2, self.cube_size))
        return np.concatenate([np.outer([0, 0.5, 1], np.ones(self.cube_size)), some])


@dataclass(frozen=True, eq=False)
class Hull(Region):
    """All weighted averages of some points. The cube holds their weights, up to a factor."""

    vertices: Array

    @classmethod
    def of(cls, vertices: Array, curved: Curved | None = None) -> "Hull":
        if not len(vertices):
            raise polytopes.EmptySetError
        vertices = np.unique(vertices, axis=0)
        vertices.flags.writeable = False
        return cls(vertices.min(axis=0), vertices.max(axis=0), vertices, curved=curved)

    @property
    def cube_size(self) -> int:
        return len(self.vertices) if self.free.any() else 0

    @cached_property
    def _steepness(self) -> float:
        """Weights must get as small as the ratio of the least coordinate to the greatest."""
        sizes = np.abs(self.vertices)
        largest = sizes.max(axis=0)
        ratios = largest / np.where(sizes > 0, sizes, np.inf).min(axis=0)
        return float(np.clip(np.log(ratios.max() + 1), 1, 120))

    def _weights(self, u: Array) -> Array:
        return np.sinh(self._steepness * u) + (u.sum(axis=-1, keepdims=True) == 0)

    def from_cube(self, u: Array) -> Array:
        if not self.cube_size:
            return np.tile(self.lower, (*u.shape[:-1], 1))
        weights = self._weights(u)
        points = (weights / weights.sum(axis=-1, keepdims=True)) @ self.vertices
        return np.minimum(np.maximum(points, self.lower), self.upper)

    def to_cube(self, point: Array) -> Array:
        weights, _ = polytopes.nearest_weights(self.vertices, point)
        u = np.arcsinh(weights / weights.max() * np.sinh(self._steepness)) / self._steepness
        return np.minimum(u, 1)[: self.cube_size]

    def pull_back(self, u: Array, gradient: Array) -> Array:
        total = self._weights(u).sum(axis=-1, keepdims=True)
        rises = gradient @ self.vertices.T - (gradient * self.from_cube(u)).sum(-1, keepdims=True)
        return rises[..., : self.cube_size] * self._steepness * np.cosh(self._steepness * u) / total

    def cut(self, normal: Array, offset: float) -> Region:
        return Hull.of(polytopes.clip(self.vertices, normal, offset), self.curved)

    @property
    def corners(self) -> Array:
        return self.vertices

    def _encloses(self, point: Array) -> bool:
        return polytopes.nearest_weights(self.vertices, point)[1] <= TOLERANCE

    def _random_cube(self, size: int, rng: np.random.Generator) -> Array:
        # A few vertices at a time: averages of many would all fall near the centre.
        ranks = rng.random((size, self.cube_size)).argsort(axis=1)
        return rng.random((size, self.cube_size)) * (ranks <= self.free.sum())

    def _pattern(self, size: int) -> Array:
        if not self.cube_size:
            return np.zeros((1, 0))
        corners = np.eye(self.cube_size)
        steps = min(size // (self.cube_size * (self.cube_size - 1) * 2), 8)
        pairs = combinations(corners, 2) if steps else ()
        shares = np.linspace(1, 0, steps, endpoint=False)[:, None]
        edges = [(a + shares * b, b + shares[1:] * a) for a, b in pairs]
        return np.concatenate([corners, *(half for edge in edges for half in edge)])


@dataclass(frozen=True, eq=False)
class Polytope(Box):
    """The points of a box for which matrix @ x ≤ offsets."""

    matrix: Array
    offsets: Array

    @classmethod
    def of(
        cls, lower: Array, upper: Array, matrix: Array, offsets: Any, curved: Curved | None = None
    ) -> "Polytope":
        offsets = np.asarray(offsets, dtype=float)
        lower, upper = polytopes.extent(lower, upper, matrix, offsets)
        return cls(lower, upper, matrix, offsets, curved=curved)

    @property
    def fills_cube(self) -> bool:
        return False

    @cached_property
    def corners(self) -> Array | None:  # type: ignore[override]
        return polytopes.vertices(self.lower, self.upper, self.matrix, self.offsets)

    def searchable(self) -> Region:
        if not self.is_bounded or self.corners is None or len(self.corners) > MOST_LISTED_CORNERS:
            return self
        return Hull.of(self.corners, self.curved)

    def cut(self, normal: Array, offset: float) -> Region:
        matrix, offsets = np.vstack([self.matrix, normal]), np.append(self.offsets, offset)
        return Polytope.of(self.lower, self.upper, matrix, offsets, self.curved)

    def within(self, lower: Any, upper: Any) -> Region:
        lower, upper = np.maximum(self.lower, lower), np.minimum(self.upper, upper)
        if np.any(lower > upper):
            raise polytopes.EmptySetError
        return replace(self, lower=lower, upper=upper)

    # A linear chart keeps the inequalities linear in the cube.
    def _free_values(self, u: Array) -> Array:
        return self.lower[self.free] + u * (self.upper - self.lower)[self.free]

    def to_cube(self, point: Array) -> Array:
        return np.clip((point - self.lower)[..., self.free] / self._width, 0, 1)

    def pull_back(self, u: Array, gradient: Array) -> Array:
        return gradient[..., self.free] * self._width

    @property
    def _width(self) -> Array:
        return (self.upper - self.lower)[self.free]

    def margins(self, points: Array) -> Array:
        linear = self.offsets - points @ self.matrix.T
        return np.concatenate([linear, super().margins(points)], axis=-1)

    def admits(self, points: Array) -> Array:
        return polytopes.satisfies(points, self.matrix, self.offsets) & super().admits(points)

    @cached_property
    def _some_corners(self) -> Array:
        directions = np.random.default_rng(0).normal(size=(24, len(self.lower)))
        limits = self.lower, self.upper, self.matrix, self.offsets
        return self.to_cube(np.array([polytopes.furthest(way, *limits) for way in directions]))

    def _random_cube(self, size: int, rng: np.random.Generator) -> Array:
        return rng.dirichlet(np.full(len(self._some_corners), 0.1), size) @ self._some_corners

    def _pattern(self, size: int) -> Array:
        return self._some_corners[:size]
