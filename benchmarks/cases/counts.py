"""Bounds over sets of priors for one parameter."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import quad

import rarebayes as rb
from benchmarks.harness import Ratio, Work, case, python, scale, timed, timing
from rarebayes import closed_forms, priors
from rarebayes.plots import imprecise_slides

MU, SIGMA = (-1.0, 1.0), (0.5, 2.0)
SLIDES = [0, 2, 1, 1, 3, 2, 7, 7, 7]


def _counts(n: int, rate: float = 2.0) -> Any:
    return np.random.default_rng(n).poisson(rate, n)


def _normal_set() -> Any:
    return rb.PriorSet.box(priors.Normal, mu=MU, sigma=SIGMA)


def _quad_mean(total: float, n: int, mu: float, sigma: float) -> float:
    """E[theta], centred at the mode so that nothing overflows, over a finite range."""
    precision, mode = sigma**-2, math.log((total + 0.5) / (n + 0.5))
    for _ in range(6):
        bend = precision + n * math.exp(mode)
        mode += (total - n * math.exp(mode) - precision * (mode - mu)) / bend
    events, exp, half = n * math.exp(mode), math.exp, precision / 2
    slope, reach = total - precision * (mode - mu), 10 / math.sqrt(bend)

    def density(u: float) -> float:
        return exp(u * (slope - half * u) - events * (exp(u) - 1))

    def moment(u: float) -> float:
        return u * exp(u * (slope - half * u) - events * (exp(u) - 1))

    return mode + quad(moment, -1.3 * reach, reach)[0] / quad(density, -1.3 * reach, reach)[0]


def _quad_curve(y: Any) -> Any:
    totals = np.append(0, y.cumsum()).tolist()
    means = np.array(
        [
            [_quad_mean(s, n, mu, sigma) for mu in MU for sigma in SIGMA]
            for n, s in enumerate(totals)
        ]
    )
    return means.min(axis=1), means.max(axis=1)


@case(
    "Scenario II learning curve, 1,000 steps, whole-set bounds",
    baseline="`quad` at the corners only",
    target=20,
)
def learning_curve() -> Ratio:
    y = _counts(1000)
    ours, curve = timed(lambda: rb.imprecise_posterior(y, _normal_set()).learning_curve("theta"), 9)
    baseline, (lower, upper) = timed(lambda: _quad_curve(y), 3)
    beyond = np.concatenate([lower - curve["lower"], curve["upper"] - upper])
    same = np.abs(beyond) < 1e-7
    if beyond.min() < -1e-7 or same.mean() < 0.95:
        raise AssertionError(f"The bounds differ from the corners' by {beyond.min():g}.")
    agreement = f"{same.sum():,} bounds agree to 1e-7; the corners fall short in {(~same).sum()}"
    return Ratio(ours, baseline, agreement)


@scale("`rb.imprecise_posterior`, 10 million counts: summary and learning curve")
def many_counts(share: float) -> Work:
    y = _counts(int(1e7 * share))

    def work() -> Any:
        fit = rb.imprecise_posterior(y, _normal_set())
        return repr(fit), fit.learning_curve()

    return work


def _on_small_and_large(question: Any) -> dict[str, Work]:
    hull, y = rb.PriorSet.elicited(mean=(1, 3), weight=(1, 2)), _counts(10**6)
    return {
        "9 counts, a normal box": lambda: question(rb.imprecise_posterior(SLIDES, _normal_set())),
        "1,000,000 counts, a hull": lambda: question(rb.imprecise_posterior(y, hull)),
    }


def _other(fit: Any) -> Any:
    return fit.versus(fit.first(fit.n // 2))


_QUESTIONS: dict[str, Any] = {
    "printed": repr,
    "`.bounds` of a function": lambda fit: fit.bounds(np.sin),
    "`.cdf_band`": lambda fit: fit.cdf_band(),
    "`.predictive`": lambda fit: fit.predictive(),
    "`.learning_curve`": lambda fit: fit.learning_curve(),
    "`.soft_linearity`, `.level_sets`, `.conflict`": lambda fit: (
        fit.soft_linearity(),
        fit.level_sets(),
        fit.conflict(),
    ),
    "`.max_divergence`": lambda fit: fit.max_divergence(),
    "`.estimate`": lambda fit: fit.estimate(),
    "`.decide`": lambda fit: fit.decide({"act": 2.5, "wait": lambda rate: rate}),
    "`.versus`, printed": lambda fit: repr(_other(fit)),
    "`.versus().decide`": lambda fit: _other(fit).decide(
        {"act": 0.5, "wait": lambda first, second: np.maximum(first - second, 0)}
    ),
    "`rb.plot`": lambda fit: rb.plot(fit)._repr_png_(),
    "`plots.prior_posterior`": lambda fit: rb.plots.prior_posterior(fit)._repr_png_(),
    "the slides' six plots": lambda fit: [
        getattr(imprecise_slides, name)(fit)._repr_png_() for name in imprecise_slides.__all__
    ],
}
for _name, _question in _QUESTIONS.items():
    timing(f"`rb.imprecise_posterior`: {_name}")(lambda ask=_question: _on_small_and_large(ask))


@timing("`rb.imprecise_posterior`, printed: harder sets")
def harder_sets() -> dict[str, Work]:
    sets = {
        "near-ignorance": rb.PriorSet.elicited(mean=(0, np.inf), weight=(0, 2)),
        "K-class": rb.PriorSet.box(priors.KClass, alpha=4, beta=1, delta3=(0, 1), delta4=(0, 8)),
    }
    return {
        kind: lambda chosen=chosen: repr(rb.imprecise_posterior(SLIDES, chosen))
        for kind, chosen in sets.items()
    }


@timing("`closed_forms.conjugate`: normaliser, mean and quantile")
def conjugate() -> dict[str, Work]:
    def work(size: int) -> Any:
        law = closed_forms.conjugate(0.5, np.arange(size), 1 + np.arange(size) / 3)
        return law.log_normalizer(), law.mean(), law.ppf(0.9)

    return {"1 member": lambda: work(1), "100,000 members": lambda: work(100_000)}


@timing("`rarebayes bounds`, whole process")
def command() -> dict[str, Work]:
    def work(y: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "counts.csv")
            path.write_text("count\n" + "\n".join(map(str, y)))
            return python(
                "-m", "rarebayes", "bounds", path, "--set", f"Normal(mu={MU}, sigma={SIGMA})"
            )

    return {"9 rows": lambda: work(SLIDES), "1,000,000 rows": lambda: work(_counts(10**6).tolist())}
