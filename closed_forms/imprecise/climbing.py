"""Local maximisation in the unit cube of a region, for many functions in lockstep."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.imprecise.regions import Region

_STEP = 3e-5
_MOST_STEPS = 300
_MOST_RESTARTS = 6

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
    hills: Hills, rows: Array, start: Array, height: Array, slope: Array, tolerance: Array
) -> Summits:
    """Return the heights, places and errors of the summits above `start`."""
    if hills.region.fills_cube:
        return _climb_cube(hills, rows, start.copy(), height.copy(), slope.copy(), tolerance)
    found = [
        _climb_within_margins(hills, *each)
        for each in zip(rows, start, height, slope, tolerance, strict=True)
    ]
    top, place, error = map(np.array, zip(*found, strict=True))
    return top, place, error


def _climb_cube(
    hills: Hills, rows: Array, place: Array, height: Array, slope: Array, tolerance: Array
) -> Summits:
    """A quasi-Newton method in a trust region. Its first step goes to the best-looking corner."""
    count, size = place.shape
    radius, error, calm = np.ones(count), np.zeros(count), np.zeros(count, dtype=int)
    bend = np.eye(size) * (0.3 * np.abs(slope) + 1e-3 * tolerance[:, None] + 1e-300)[:, None]
    going = np.arange(count)
    for turn in range(_MOST_STEPS):
        gap = first_order_gain(place[going], slope[going])
        error[going] = np.minimum(gap, error[going]) if turn else gap
        going = going[(gap > tolerance[going]) & (calm[going] < 3) & np.isfinite(height[going])]
        if not len(going):
            break
        step, promised = _best_step(place[going], slope[going], bend[going], radius[going])
        reached = np.clip(place[going] + step, 0, 1)
        new_height, new_slope = hills.slopes(rows[going], reached)
        gain, length = new_height - height[going], np.abs(step).max(axis=1)
        bend[going] = _learn(bend[going], step, slope[going] - new_slope, first=not turn)
        grown = np.where(
            gain > 0.7 * promised, np.maximum(radius[going], 2 * length), radius[going]
        )
        radius[going] = np.where(gain < 0.1 * promised, length / 3, grown)
        error[going] = np.maximum(np.maximum(gain, promised), tolerance[going])
        calm[going] = np.where(error[going] <= tolerance[going], calm[going] + 1, 0)
        better, moved = gain > 0, going[gain > 0]
        place[moved], height[moved] = reached[better], new_height[better]
        slope[moved] = new_slope[better]
    else:
        error[going] *= _MOST_STEPS
    return height, place, error


def _best_step(u: Array, slope: Array, bend: Array, radius: Array) -> tuple[Array, Array]:
    """Maximise the quadratic model within the cube and the radius; return the promised gain too."""
    least, most = np.maximum(-u, -radius[:, None]), np.minimum(1 - u, radius[:, None])
    diagonal, units = np.diagonal(bend, axis1=1, axis2=2), np.eye(u.shape[1])

    def curve(step: Array) -> Array:
        return (bend @ step[..., None])[..., 0]

    def along(start: Array, end: Array) -> Array:
        way = end - start
        rise, fall = ((slope - curve(start)) * way).sum(axis=1), (way * curve(way)).sum(axis=1)
        share = np.clip(rise, 0, np.maximum(fall, 1e-300)) / np.maximum(fall, 1e-300)
        return np.where(share[:, None] == 1, end, start + share[:, None] * way)

    step = np.zeros(u.shape)
    for _ in range(1 if u.shape[1] == 1 else 3):
        step = along(step, np.clip(step + (slope - curve(step)) / diagonal, least, most))
        free = (step > least) & (step < most)
        if free.sum(axis=1).max() > 1:
            scale = free / np.sqrt(diagonal)
            system = bend * scale[:, None] * scale[..., None] + units * (1e-12 + ~free[:, None])
            newton = (
                scale * np.linalg.solve(system, (scale * (slope - curve(step)))[..., None])[..., 0]
            )
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                room = np.where(newton == 0, 1, (np.where(newton > 0, most, least) - step) / newton)
            step = np.clip(step + newton * np.minimum(room.min(axis=1), 1)[:, None], least, most)
    return step, ((slope - curve(step) / 2) * step).sum(axis=1)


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


def _climb_within_margins(
    hills: Hills, row: int, place: Array, height: float, slope: Array, tolerance: float
) -> tuple[float, Array, float]:
    """SciPy's SLSQP, restarted until that gains nothing, since it can stop early on a ridge."""
    from scipy.optimize import minimize

    region, scale = hills.region, float(first_order_gain(place, slope))
    best = [height, place]

    def depth(u: Array) -> tuple[float, Array]:
        # Beyond a limit the function is not called: its tangent plane stands in.
        inside = np.clip(u, 0, 1)[None]
        inside = inside if region.admits(region.from_cube(inside)).all() else region.repair(inside)
        (value,), (gradient,) = hills.slopes(np.array([row]), inside)
        if value > best[0]:
            best[:] = value, inside[0]
        return (height - value - gradient @ (u - inside[0])) / scale, -gradient / scale

    def margins(u: Array) -> Array:
        return region.margins(region.from_cube(u))

    def margin_slopes(u: Array) -> Array:
        steps = np.where(u > 0.5, -1e-7, 1e-7)
        values = margins(np.vstack([u + np.diag(steps), u]))
        return (values[:-1] - values[-1]).T / steps

    gain = 0.0
    for _ in range(_MOST_RESTARTS):
        before = best[0]
        minimize(
            depth,
            best[1],
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(place),
            constraints={"type": "ineq", "fun": margins, "jac": margin_slopes},
            options={"ftol": tolerance / scale, "maxiter": 40 + 2 * len(place)},
        )
        gain = best[0] - before
        if gain <= 10 * tolerance:
            break
    return best[0], best[1], max(10 * gain, tolerance)
