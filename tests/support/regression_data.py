"""Simulated surveys, and answers that share no code with the regression."""

import numpy as np
import pandas as pd
from scipy import special

from rarebayes import designs

FORCED = designs.ForcedResponse(yes=1 / 6, no=1 / 6)
OPTIONAL = designs.OptionalUnrelated(p_a=0.6, pi_a=0.3, p_b=0.7, pi_b=0.2)
RARE = designs.UnrelatedQuestion(p=0.7, unrelated=0.02)


def survey(n=600, seed=0):
    """One table with an answer column for each kind of model."""
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n).round(1), rng.integers(0, 2, n), np.arange(n) % 20
    p, people = rng.choice([0.2, 0.8], n), rng.integers(20, 200, n)
    trait = rng.random(n) < special.expit(-0.7 + 0.8 * x)
    grouped = rng.random(n) < special.expit(-0.7 + 0.8 * x + rng.normal(0, 0.8, 20)[g])
    shy, die = rng.random(n) < special.expit(z - 0.5), rng.integers(1, 7, n)

    def chance(share):
        return rng.random(n) < share

    columns = {
        "y": (die == 1) | ((die < 6) & trait),
        "grouped": (die == 1) | ((die < 6) & grouped),
        "direct": trait,
        "first": np.where(chance(0.7), shy, chance(0.2)),
        "main": np.where(shy & chance(0.4), chance(0.3), trait),
        "cheated": chance(0.8) & (chance(p) | trait),
        "unrelated": np.where(chance(p), trait, chance(0.4)),
        "count": rng.poisson(people * (0.006 + 0.7 * np.exp(-4.5 + 0.5 * x))),
    }
    others = {"x": x, "z": z, "g": g, "p": p, "people": people, "w": rng.lognormal(0, 0.5, n)}
    return pd.DataFrame(columns | others)


def grid_moments(log_density, *axes):
    """Return the mean and sd of each coordinate, from a dense grid."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    weights = special.softmax(np.concatenate([log_density(p) for p in np.array_split(points, 20)]))
    mean = weights @ points
    return mean, np.sqrt(weights @ (points - mean) ** 2)


def assert_moments(fit, mean, sd, other_error=0.0):
    """Allow four Monte Carlo errors; that of an sd is taken at a kurtosis of 7."""
    table = fit.summary()
    error = np.hypot(np.asarray(sd) / np.sqrt(fit.diagnostics["ess"]), other_error)
    assert np.all(np.abs(table["mean"] - mean) < 4 * error), (table, mean)
    assert np.all(np.abs(table["sd"] - sd) < 4 * np.sqrt(1.5) * error), (table, sd)
