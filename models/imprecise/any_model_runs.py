"""Sampling a user's model under new priors, until the draws cover its whole set."""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pymc as pm

from rarebayes.closed_forms.checks import AccuracyError, Array
from rarebayes.closed_forms.reweighting.clouds import K_LIMIT, Estimate, Surface
from rarebayes.closed_forms.reweighting.extremes import Source
from rarebayes.closed_forms.reweighting.statistics import Target
from rarebayes.models.imprecise import chains
from rarebayes.models.imprecise.any_model_cloud import Memory, ModelDraws, ModelWeighting, Run
from rarebayes.models.imprecise.any_model_graph import ModelGraph
from rarebayes.models.progress import track
from rarebayes.models.sampling import Sampler

# Away from the optima the draws need only show which way the summaries go.
LEAST_ESS_ANYWHERE = 50
_MOST_NUMBERS = 100_000_000


class Runs(Source):
    """Its guide is the pool of all runs, so each new run leads to a new search."""

    tolerance = 1e-4
    met_edge = False

    def __init__(
        self, graph: ModelGraph, ess: float, max_runs: int, seed: int, given: Run | None
    ) -> None:
        self.graph, self.region = graph, graph.hyperparameters.region
        self._ess, self._max_runs, self._rng = ess, max_runs, np.random.default_rng(seed)
        self._memory, self._runs = Memory(), [given] if given else []
        size = self.region.cube_size
        self.screened = {0: 1, 1: 17, 2: 49, 3: 125}.get(size, 128)
        self.probes = self.region.from_cube(self.region.spread(self.screened))
        self.central = self.region.from_cube(np.full(size, 0.5))
        self.method = "NUTS" if graph.is_continuous.all() else "PyMC's compound sampler"
        if given:
            self._pool()
        else:
            self._add(self.central)
        for _ in track(count(), "Covering the set with draws"):
            if (worst := self._least_covered()) is None:
                break
            self._add(worst)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    @property
    def runs(self) -> tuple[Run, ...]:
        return tuple(self._runs)

    @property
    def guides(self) -> tuple[Surface, ...]:
        return (self.cloud,)

    def cover(self, target: Target, point: Array) -> tuple[ModelDraws, Estimate]:
        found = self.cloud.estimate(target, point)
        if found.is_loose and not self.cloud.has_run_at(point):
            self._add(point)
            found = self.cloud.estimate(target, point)
        # Another run cures uneven weights, and a tail that only seemed heavy.
        for _ in range(2):
            if found.failure:
                self._add(point)
                found = self.cloud.estimate(target, point)
        if found.failure:
            member = self.graph.hyperparameters.member(point)
            raise AccuracyError(f"At {member}, no bound can be vouched for: {found.failure}.")
        return self.cloud, found

    def _least_covered(self) -> Array | None:
        """Return the screened prior that fails its checks worst, if any does."""
        sizes = np.concatenate(
            [self.cloud.effective_sizes(self.probes[b]) for b in self.cloud.in_blocks(self.probes)]
        )
        for point in self.probes[np.argsort(sizes)]:
            ess, k = self.cloud.diagnose(point)
            if ess < LEAST_ESS_ANYWHERE or k > K_LIMIT:
                return point
        return None

    def _pool(self) -> None:
        weighting = ModelWeighting(self.graph, self._runs, self._memory)
        self.cloud = ModelDraws(weighting, self._ess, f"reweighted draws of {self.method}")

    def _add(self, point: Array) -> None:
        member = self.graph.hyperparameters.member(point)
        if (
            len(self._runs) >= self._max_runs
            or sum(r.positions.size for r in self._runs) > _MOST_NUMBERS
        ):
            limit = (
                f"max_runs={self._max_runs}"
                if len(self._runs) >= self._max_runs
                else "the memory limit"
            )
            raise AccuracyError(
                f"After {len(self._runs)} runs, at {limit}, the draws still do not cover the prior "
                f"{member}. Raise max_runs, or narrow the set. If a hyperparameter scales a "
                "non-centred variable that the data pin down, the centred form needs fewer runs."
            )
        remedy = f"That was at {member}. Reparametrise the model, or narrow the set"
        with self.graph.at(point):
            try:
                draws = int(max(self._ess / 2, 250))
                positions, diverging = chains.converged(self._runner(point), draws, remedy)
            except (ValueError, pm.exceptions.SamplingError) as error:
                raise ValueError(
                    f"over includes {member}, where the model cannot be sampled, so check that "
                    f"the ranges hold only valid values. {error}"
                ) from None
        self._runs.append(Run(point, positions, int(diverging.sum())))
        self._pool()

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.graph.model)

    def _runner(self, point: Array) -> chains.Run:
        def run(draws: int, fine: bool) -> tuple[Array, Array]:
            settings = {"draws": draws, "tune": 1000 if fine else 300, "chains": chains.CHAINS}
            settings |= {"random_seed": self._rng, "target_accept": 0.99 if fine else 0.9}  # type: ignore[dict-item]
            if not self.graph.is_continuous.all():
                return self._run_compound(point, settings)
            try:
                positions, diverging = self._sampler.positions(**settings)
            except ValueError:
                # The starting point of another prior may lie outside this one's support.
                positions, diverging = Sampler(self.graph.model).positions(**settings)
            # Chains that meet an edge of the support diverge there, and are right all the same.
            if diverging.mean() > chains.LARGEST_DIVERGENT_SHARE and self._has_edge(
                positions, point
            ):
                self.met_edge, diverging = True, np.zeros_like(diverging)
            return positions, diverging

        return run

    def _has_edge(self, positions: Array, point: Array) -> bool:
        """Whether the density is 0 just beyond the draws."""
        nodes = positions.reshape(-1, positions.shape[-1])
        beyond = nodes + 0.2 * (nodes - np.median(nodes, axis=0))
        return bool(np.any(self.graph.log_density(beyond, point) == -np.inf))

    def _run_compound(self, point: Array, settings: dict[str, Any]) -> tuple[Array, Array]:
        if not self.graph.is_continuous.any():
            del settings["target_accept"]
        with chains.quiet_pymc():
            tree = pm.sample(
                **settings | {"draws": 2 * settings["draws"]},
                cores=1,
                model=self.graph.model,
                progressbar=False,
                compute_convergence_checks=False,
            )
        diverging = np.asarray(tree.sample_stats.get("diverging", False))
        return self.graph.positions(tree.posterior.dataset, point), diverging
