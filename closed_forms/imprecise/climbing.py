"""Local maximisation in the unit cube of a region, for many functions in lockstep."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.imprecise import steps
from rarebayes.closed_forms.imprecise.regions import Region

_STEP = 3e-5
_MOST_STEPS = 300

type Summits = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Hills:
    """Functions on the cube, numbered by row.

    `heights(rows, u)` takes several places for each row, and `exact_slopes(rows, u)` one.
    """

    region: Region
    heights: Callable[[Array, Array], Array]
    exact_slopes: Callable[[Array, Array], tuple[Array, Array]] | None

    def slopes(self, rows: Array, u: Array, known: Array | None = None) -> tuple[Array, Array]:
        """Return the heights and the gradients. `known` are the heights, if the caller has them."""
        if self.exact_slopes:
            return self.exact_slopes(rows, u)
        ways = self._ways(u)
        tried = [u[:, None] + ways, u[:, None] + 2 * ways] + [u[:, None]] * (known is None)
        values = self.heights(rows, np.concatenate(tried, axis=1))
        height, count = values[:, -1] if known is None else known, ways.shape[1]
        with np.errstate(invalid="ignore", over="ignore"):
            rises = values[:, : 2 * count] - height[:, None]
            changes = np.nan_to_num(2 * rises[:, :count] - rises[:, count:] / 2, posinf=0, neginf=0)
        if self.region.fills_cube:
            return height, changes / ways.sum(axis=1)
        return height, (np.linalg.pinv(ways, rcond=1e-7) @ changes[..., None])[..., 0]

    def are_summits(self, u: Array, known: Array) -> Array:
        """Tell the corners from which every edge leads down, at half the cost of their slopes."""
        found = np.all((u == 0) | (u == 1), axis=1) & (
            self.region.fills_cube and not self.exact_slopes
        )
        (rows,) = np.nonzero(found)
        if len(rows):
            nearby = self.heights(rows, u[rows, None] + self._ways(u[rows]))
            found[rows] = nearby.max(axis=1) <= known[rows] + 1e-15 * np.abs(known[rows])
        return found

    def _ways(self, u: Array) -> Array:
        """Return short steps that stay in the region."""
        if self.region.fills_cube:
            return np.where(u > 0.5, -_STEP, _STEP)[:, None] * np.eye(u.shape[1])
        ways = _STEP * (self.region.around_anchor - u[:, None])
        kept = self.region.admits(self.region.from_cube(u[:, None] + np.stack([ways, 2 * ways])))
        return ways * kept.all(axis=0)[..., None]


def first_order_gain(u: Array, slope: Array) -> Array:
    """Return how far the tangent plane rises within the cube."""
    return (slope * ((slope > 0) - u)).sum(axis=-1)


def climb(
    hills: Hills, rows: Array, place: Array, height: Array, slope: Array, tolerance: Array
) -> Summits:
    """Move `place` up to the summits, and return their heights, places and errors.

    A quasi-Newton method in a trust region. Its first step goes to the best-looking corner.
    """
    (count, size), region = place.shape, hills.region
    radius, error, calm = np.ones(count), np.zeros(count), np.zeros(count, dtype=int)
    bend = np.eye(size) * (0.3 * np.abs(slope) + 1e-3 * tolerance[:, None] + 1e-300)[:, None]
    going, (margins, normals) = np.arange(count), _margins(region, place)
    for turn in range(_MOST_STEPS):
        gap = first_order_gain(place[going], slope[going])
        error[going] = np.minimum(gap, error[going]) if turn else gap
        going = going[(gap > tolerance[going]) & (calm[going] < 3) & np.isfinite(height[going])]
        if not len(going):
            return height, place, error
        known = (part[going] for part in (place, slope, bend, radius, margins, normals))
        reached, length, promised, prices = _propose(region, *known)
        new_height, new_slope = hills.slopes(rows[going], reached)
        new_margins, new_normals = _margins(region, reached)
        # A curved limit bends the path, which counts as curvature in proportion to its price.
        change = slope[going] - new_slope + (prices[:, None] @ (normals[going] - new_normals))[:, 0]
        bend[going] = _learn(bend[going], reached - place[going], change, first=not turn)
        gain = new_height - height[going]
        grown = np.maximum(radius[going], 2 * length * (gain > 0.3 * promised))
        radius[going] = np.where(gain < 0.1 * promised, np.maximum(length / 3, 1e-14), grown)
        error[going] = np.maximum(np.maximum(gain, promised), tolerance[going])
        calm[going] = np.where(error[going] <= tolerance[going], calm[going] + 1, 0)
        state = place, height, slope, margins, normals
        for old, new in zip(
            state, (reached, new_height, new_slope, new_margins, new_normals), strict=True
        ):
            old[going[gain > 0]] = new[gain > 0]
    error[going] *= _MOST_STEPS
    return height, place, error


def _margins(region: Region, u: Array) -> tuple[Array, Array]:
    """Return the margins (rows, limits) and their gradients (rows, limits, coordinates)."""
    if region.fills_cube:
        return np.zeros((len(u), 0)), np.zeros((len(u), 0, u.shape[1]))
    moves = np.where(u > 0.5, -1e-7, 1e-7)[:, None]
    values = region.margins(
        region.from_cube(u[:, None] + moves * np.eye(u.shape[1] + 1, u.shape[1]))
    )
    return values[:, -1], (values[:, :-1] - values[:, -1:]).swapaxes(1, 2) / moves


def _propose(
    region: Region,
    u: Array,
    slope: Array,
    bend: Array,
    radius: Array,
    margins: Array,
    normals: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return the next members to try, the steps' lengths, their promised gains and the prices."""
    if region.fills_cube:
        step, promised = steps.within_cube(u, slope, bend, radius)
        return np.clip(u + step, 0, 1), np.abs(step).max(axis=1), promised, margins
    step, promised, prices = steps.within_margins(
        u, slope, bend, radius, np.maximum(margins, 0), normals
    )
    reached, length = np.clip(u + step, 0, 1), np.abs(step).max(axis=1)
    # A step along a curved limit overshoots it. The shortest way back keeps most of the gain.
    for _ in range(2):
        (out,) = np.nonzero(
            region.margins(region.from_cube(reached)).min(axis=1) < -1e-6 * length**2 - 1e-13
        )
        if len(out):
            at, level = reached[out], np.broadcast_to(np.eye(u.shape[1]), bend[out].shape)
            back, *_ = steps.within_margins(
                at, 0 * at, 1e3 * level, length[out] + 1e-12, *_margins(region, at)
            )
            reached[out] = np.clip(at + back, 0, 1)
    (out,) = np.nonzero(~region.admits(region.from_cube(reached)))
    if len(out):
        reached[out] = region.repair(reached[out])
    return reached, length, promised, prices


def _learn(bend: Array, step: Array, change: Array, *, first: bool) -> Array:
    """Update the curvature by Powell's damped BFGS rule, first scaling each coordinate."""
    if first:
        secant = np.where(np.abs(step) > 1e-6, change / np.where(step == 0, 1, step), 0)
        bend = np.maximum(bend, np.eye(step.shape[1]) * np.maximum(secant, 0)[:, None])
    expected = (bend @ step[..., None])[..., 0]
    modelled = (step * expected).sum(axis=1, keepdims=True)
    seen = (step * change).sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        share = np.where(seen >= 0.2 * modelled, 1, 0.8 * modelled / (modelled - seen))
        change = share * change + (1 - share) * expected
        added = change / np.sqrt((step * change).sum(axis=1, keepdims=True))
        removed = expected / np.sqrt(modelled)
        learnt = bend + added[:, None] * added[..., None] - removed[:, None] * removed[..., None]
    diagonal = np.diagonal(learnt, axis1=1, axis2=2)
    sound = np.all((diagonal > 0) & (diagonal < np.inf), axis=1)
    return np.where(sound[:, None, None], learnt, bend)
