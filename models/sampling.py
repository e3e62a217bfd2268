"""NUTS for any continuous PyMC model, and draws in ArviZ's layout."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.backends.arviz import find_constants, find_observations
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from rarebayes.closed_forms import checks
from rarebayes.closed_forms.checks import Array, Seed
from rarebayes.models.draws import as_dataset

_TARGET_ACCEPT = (0.9, 0.99)


class Sampler:
    """A model compiled once. Each run reads the current values of its `pm.Data`.

    nutpie's own compiler rebuilds its wrapper on every call; going through PyTensor's functions
    uses their disk cache instead.
    """

    def __init__(self, model: pm.Model) -> None:
        if model.discrete_value_vars or not model.free_RVs:
            found = checks.listing(value.name for value in model.discrete_value_vars) or "none"
            raise ValueError(
                f"NUTS needs a model with only continuous unknowns, and at least one; the discrete "
                f"unknowns of this model are: {found}. Sum them out, or pass observed values."
            )
        self.model = model
        self._names = [variable.name for variable in model.free_RVs + model.deterministics]
        values = model.replace_rvs_by_values([model[name] for name in self._names])
        point = model.initial_point(random_seed=0)
        self.start = np.concatenate([point[value.name].ravel() for value in model.value_vars])
        (logp, *values), position = join_nonshared_inputs(
            point, [model.logp(), *values], model.value_vars
        )
        logp = rewrite_pregrad(logp)
        self._logp = pm.compile([position], [logp, pt.grad(logp, position)], mode="NUMBA")
        self._values = pm.compile([position], values, mode="NUMBA", on_unused_input="ignore")

    def run(
        self,
        *,
        draws: int = 1000,
        tune: int = 500,
        chains: int = 4,
        target_accept: float | None = None,
        random_seed: Seed = None,
    ) -> xr.DataTree:
        """Draw by NUTS. Without a `target_accept`, a run that diverges is redone in finer steps."""
        settings = {"draws": draws, "tune": tune, "chains": chains}
        for name, value in settings.items():
            settings[name] = int(checks.count(name, checks.positive(name, value)))
        rng = np.random.default_rng(random_seed)
        for target in _TARGET_ACCEPT if target_accept is None else (target_accept,):
            checks.require("target_accept", target, 0 < target < 1, "pass a value such as 0.9")
            trace = nutpie.sample(
                self._for_nutpie(),
                **settings,
                cores=1,  # The compiled function holds the interpreter's lock.
                seed=int(rng.integers(2**62)),
                target_accept=target,
                save_warmup=False,
                progress_bar=sys.stderr.isatty(),
            )
            if not trace.sample_stats["diverging"].any():
                break
        return self._as_tree(trace)

    def _for_nutpie(self) -> Any:
        log_density = _without_overhead(self._logp)

        def logp(position: Array) -> tuple[float, Array]:
            value, gradient = log_density(position)
            return float(value), gradient

        def jittered_start(seed: int) -> Array:
            return self.start + np.random.default_rng(seed).uniform(-1, 1, len(self.start))

        return from_pyfunc(
            len(self.start),
            lambda: logp,
            lambda *_: lambda position: {"position": position},
            [np.dtype(float)],
            [self.start.shape],
            ["position"],
            make_initial_point_fn=jittered_start,
        )

    def _as_tree(self, trace: xr.DataTree) -> xr.DataTree:
        positions, values = trace.posterior["position"].values, _without_overhead(self._values)
        rows = [values(position) for position in positions.reshape(-1, len(self.start))]
        posterior = {
            name: np.reshape(drawn, (*positions.shape[:2], *np.shape(drawn[0])))
            for name, drawn in zip(self._names, zip(*rows, strict=True), strict=True)
        }
        dims, coords = self.model.named_vars_to_dims, self.model.coords
        groups: Mapping[str, xr.Dataset] = {
            "posterior": as_dataset(posterior, dims, coords),
            "sample_stats": trace.sample_stats.dataset,
            "observed_data": as_dataset(find_observations(self.model), dims, coords, ()),
            "constant_data": as_dataset(find_constants(self.model), dims, coords, ()),
        }
        return xr.DataTree.from_dict({name: data for name, data in groups.items() if len(data)})


def _without_overhead(function: Any) -> Callable[[Array], Any]:
    """Call numba directly: PyTensor's argument handling costs more than a small model does."""
    shared = [container.data for container in function.input_storage[1:]]
    compiled = function.vm.jit_fn
    return lambda position: compiled(position, *shared)


def sample(model: pm.Model, **settings: Any) -> xr.DataTree:
    """Draw from a model by NUTS, with the settings of `Sampler.run`."""
    return Sampler(model).run(**settings)
