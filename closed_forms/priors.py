"""Priors, as plain descriptions that both the exact methods and PyMC accept.

A parameter may be an array, and then broadcasts against the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rarebayes.closed_forms import checks
from rarebayes.closed_forms.kclass.region import require_density
from rarebayes.closed_forms.records import Record, frozen

__all__ = ["Beta", "Gamma", "KClass", "Prior"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Prior(Record):
    """The base of all priors."""

    @property
    def is_proper(self) -> bool:
        """Whether the prior has a finite total mass."""
        return True

    def _check(self, **rules: Callable[[str, Any], checks.Array]) -> None:
        for name, rule in rules.items():
            self._store(name, frozen(rule(name, getattr(self, name))))


@dataclass(frozen=True, kw_only=True, repr=False)
class Beta(Prior):
    """Density proportional to x^(alpha − 1) (1 − x)^(beta − 1), for a proportion."""

    alpha: Any
    beta: Any

    def __post_init__(self) -> None:
        self._check(alpha=checks.positive, beta=checks.positive)


@dataclass(frozen=True, kw_only=True, repr=False)
class Gamma(Prior):
    """Density proportional to x^(alpha − 1) exp(−beta x). On a prevalence it is cut off at 1.

    A parameter of 0 gives an improper prior, which is accepted where the posterior exists.
    """

    alpha: Any
    beta: Any

    def __post_init__(self) -> None:
        self._check(alpha=checks.non_negative, beta=checks.non_negative)

    @property
    def is_proper(self) -> bool:
        return bool(np.all((self.alpha > 0) & (self.beta > 0)))


@dataclass(frozen=True, kw_only=True, repr=False)
class KClass(Prior):
    """Khamis's K-class: Gamma(alpha, beta) times a quartic. On a prevalence it is cut off at 1.

    It keeps the gamma's mean and variance, and adds `delta3` to its skewness and `delta4` to its
    excess kurtosis. Values for which it is not a density are refused.
    """

    alpha: Any
    beta: Any
    delta3: Any
    delta4: Any

    def __post_init__(self) -> None:
        self._check(
            alpha=checks.positive, beta=checks.positive, delta3=checks.finite, delta4=checks.finite
        )
        require_density(self.alpha, self.delta3, self.delta4)
