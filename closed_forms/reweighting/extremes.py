"""The engine: search the set on a cheap guide, then settle each optimum where checks pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.imprecise.regions import Box, Region
from rarebayes.closed_forms.imprecise.search import Optimum, Search
from rarebayes.closed_forms.reweighting.clouds import CheckedSurface, Estimate, Surface
from rarebayes.closed_forms.reweighting.statistics import Target

type Progress = Callable[[Sequence[Any]], Iterable[Any]]

_MOST_MOVES = 8
_STEP_SHARES = (1.0, 0.4, 0.15)
_LEAST_PROBABILITY = 1e-9


class Source:
    """A way to evaluate the posterior under any prior of `region`.

    `tolerance` is that of a search, relative to the spread of a summary over the set, and
    `screened` is the number of priors that a search tries first. It takes `at_once` targets together.
    """

    region: Region
    tolerance = 1e-9
    screened: int | None = None
    at_once = 8

    @property
    def guides(self) -> tuple[Surface, ...]:
        """Surfaces over the whole set. They need only be right about where the optima lie."""
        raise NotImplementedError

    def cover(self, target: Target, point: Array) -> tuple[CheckedSurface, Estimate]:
        """Return an estimate that passed its checks, and its surface, or raise AccuracyError."""
        raise NotImplementedError

    def begin(self) -> None:
        """Take note that a new search starts."""

    def rehearse(self, target: Target, sign: int, point: Array) -> Array:
        """Improve a guide's optimum by cheap means, before it is covered."""
        return point


def find_extremes(
    source: Source, targets: Sequence[Target], signs: tuple[int, ...], progress: Progress = iter
) -> list[tuple[Estimate, ...]]:
    """Return each target's least (sign −1) and greatest (sign 1) value over the set."""
    found: list[tuple[Estimate, ...]] = []
    for index in progress(range(len(targets))):
        if index == len(found):
            source.begin()
            found += _until_stable(source, targets[index : index + source.at_once], signs)
    # Where the prior hardly matters, two samples can disagree by more than it does.
    return [tuple(sorted(ends, key=lambda end: end.value)) for ends in found]


def _until_stable(
    source: Source, targets: Sequence[Target], signs: tuple[int, ...]
) -> list[tuple[Estimate, ...]]:
    """Search again for as long as settling gives the source a better guide."""
    while True:
        guides = source.guides
        searches = [_search(source, source.region, guide, targets) for guide in guides]
        optima = [search.extremes(signs=signs, screen=source.screened) for search in searches]
        found = [
            tuple(
                Ascent(source, target, sign).best(guides, [each[side][row] for each in optima])
                for side, sign in enumerate(signs)
            )
            for row, target in enumerate(targets)
        ]
        if source.guides == guides:
            return found


def _search(source: Source, region: Region, surface: Surface, targets: Sequence[Target]) -> Search:
    def values(which: Array, points: Array) -> Array:
        # With gradients at hand, a search asks for values only at points that all targets share.
        return surface.screen([targets[index] for index in which], points[0])

    def slopes(which: Array, points: Array) -> tuple[Array, Array]:
        return surface.slopes([targets[index] for index in which], points)

    least = [_LEAST_PROBABILITY * (target.statistic.kind == "probability") for target in targets]
    return Search(region, len(targets), values, slopes, source.tolerance, np.array(least))


@dataclass(frozen=True)
class Ascent:
    """The maximisation of sign × target on checked surfaces."""

    source: Source
    target: Target
    sign: int

    def best(self, guides: Sequence[Surface], optima: Sequence[Optimum]) -> Estimate:
        """Settle the first guide's optimum, and that of any guide which expects to beat it."""
        best = self.settle(optima[0].point, guides[0])
        for guide, optimum in zip(guides[1:], optima[1:], strict=True):
            promise = optimum.value - guide.screen([self.target], best.point[None])[0, 0]
            if self.sign * promise > best.error / 4:
                other = self.settle(optimum.point, guide)
                best = other if self._gain(best, other) > 0 else best
        return replace(best, error=best.error + optima[0].error)

    def settle(self, point: Array, guide: Surface | None = None) -> Estimate:
        """Climb from a point, covering each new prior that the last surface cannot vouch for."""
        point = self.source.rehearse(self.target, self.sign, point)
        surface, here = self.source.cover(self.target, point)
        gain = 0.0
        for _ in range(0 if surface is guide else _MOST_MOVES):
            goal = self._climb(surface, here)
            if goal is None:
                return self._with_doubt(surface, here)
            there = surface.estimate(self.target, goal)
            if not there.failure:
                return self._with_doubt(surface, there if self._gain(here, there) > 0 else here)
            moved = self._step(here, goal)
            if moved is None:
                return self._with_doubt(surface, here)
            gain, (surface, here) = self._gain(here, moved[1]), moved
            if gain <= here.error / 4:
                break
        return replace(here, error=here.error + gain)

    def _with_doubt(self, surface: CheckedSurface, here: Estimate) -> Estimate:
        """Add to the error what the slopes that were lost in noise might still give."""
        region = self.source.region
        slope = self.sign * surface.slopes([self.target], here.point[None])[1][0]
        room = np.where(slope > 0, region.upper, region.lower) - here.point
        return replace(here, error=here.error + min(np.linalg.norm(slope * room), here.error))

    def _gain(self, old: Estimate, new: Estimate) -> float:
        return self.sign * (new.value - old.value)

    def _step(self, here: Estimate, goal: Array) -> tuple[CheckedSurface, Estimate] | None:
        """Go towards a goal that lies beyond a surface's reach, as far as proves to be a gain."""
        for share in _STEP_SHARES:
            point = goal if share == 1 else here.point + share * (goal - here.point)
            surface, there = self.source.cover(self.target, point)
            if self._gain(here, there) > 0:
                return surface, there
        return None

    def _climb(self, surface: CheckedSurface, here: Estimate) -> Array | None:
        """Return the summit above a point, unless it is no higher."""
        region = self._open_to(surface, here.point)
        if not region.free.any():
            return None
        search = replace(
            _search(self.source, region, surface, [self.target]), atol=here.error / 100
        )
        summit = search.polish(0, self.sign, here.point[None])[0]
        return summit.point if self.sign * (summit.value - here.value) > here.error / 100 else None

    def _open_to(self, surface: CheckedSurface, point: Array) -> Region:
        """Hold the coordinates whose slope is lost in noise: climbing them would fit the noise."""
        region = self.source.region
        if type(region) is not Box:
            return region
        slope = surface.slopes([self.target], point[None])[1][0]
        held = np.abs(slope) < surface.slope_error(self.target, point)
        return Box(np.where(held, point, region.lower), np.where(held, point, region.upper))
