"""Priors as PyMC variables. To support another class of prior, register a function for it."""

from functools import singledispatch
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from rarebayes.closed_forms import checks, priors
from rarebayes.custom_dists import truncated_kclass  # noqa: F401  Registers with pm.Truncated.
from rarebayes.custom_dists.arguments import as_float
from rarebayes.custom_dists.improper_gamma import ImproperGamma
from rarebayes.custom_dists.kclass_gamma import KClassGamma


def from_prior(
    name: str, prior: priors.Prior, *, upper: Any = None, **kwargs: Any
) -> TensorVariable:
    """Add a variable with this prior to the current model.

    Parameters
    ----------
    name : str
        The variable's name.
    prior : priors.Beta, priors.Gamma or priors.KClass
        An improper Gamma keeps its unnormalised density, and cannot be drawn from.
    upper : float or array, optional
        Cuts the prior off: its density becomes f(x) / F(upper). Pass 1 for a prevalence.
    **kwargs
        Passed to the distribution: `dims`, `shape`, `initval` and so on.
    """
    if upper is not None:
        upper = checks.positive("upper", upper)
    return _variable(prior, name, upper, **kwargs)


@singledispatch
def _variable(prior: object, name: str, upper: Any, **kwargs: Any) -> TensorVariable:
    known = sorted(f"priors.{kind.__name__}" for kind in _variable.registry if kind is not object)
    raise TypeError(f"prior={prior!r:.200} cannot be used here. Pass one of {', '.join(known)}.")


@_variable.register
def _beta(prior: priors.Beta, name: str, upper: Any, **kwargs: Any) -> TensorVariable:
    if upper is not None:
        checks.require("upper", upper, upper >= 1, "a Beta prior is not cut off, so pass 1 or None")
    return pm.Beta(name, alpha=as_float(prior.alpha), beta=as_float(prior.beta), **kwargs)


@_variable.register
def _gamma(prior: priors.Gamma, name: str, upper: Any, **kwargs: Any) -> TensorVariable:
    if not prior.is_proper:
        upper = np.inf if upper is None else upper
        return ImproperGamma(name, **prior.parameters, upper=upper, **kwargs)
    if upper is None:
        return pm.Gamma(name, alpha=as_float(prior.alpha), beta=as_float(prior.beta), **kwargs)
    # pm.Gamma's CDF underflows when nearly all the mass is above the cut.
    return _kclass(priors.KClass(**prior.parameters, delta3=0, delta4=0), name, upper, **kwargs)


@_variable.register
def _kclass(prior: priors.KClass, name: str, upper: Any, **kwargs: Any) -> TensorVariable:
    if upper is None:
        return KClassGamma(name, **prior.parameters, **kwargs)
    return pm.Truncated(name, KClassGamma.dist(**prior.parameters), upper=upper, **kwargs)
