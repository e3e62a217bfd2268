import numpy as np
import pandas as pd
import pytest
from field_designs import CHEATING, FORCED, LIE, OPTIONAL, UNRELATED
from scipy import stats

from rarebayes import designs
from rarebayes.planning import simulate


def assert_binomial(successes, n, rate):
    assert np.all(
        np.abs(successes - n * np.array(rate))
        <= 4 * np.sqrt(n * np.multiply(rate, np.subtract(1, rate)))
    )


@pytest.mark.parametrize(
    ("design", "guess", "rates"),
    [
        (FORCED, {}, [1 / 6, 5 / 6]),
        (designs.Direct(), {}, [0, 1]),
        (designs.Direct(), {"noncompliance": 0.2, "noncompliant_yes": 0.5}, [0.1, 0.9]),
        (UNRELATED, {"unknown": 0.4}, [0.08, 0.88, 0.28, 0.58]),
        (LIE, {"unknown": 0.7}, [0.8, 0.7, 0.2, 0.7]),
        (CHEATING, {"unknown": 0.2}, [0.2, 0.8, 0.6, 0.8]),
    ],
)
def test_people_answer_as_the_design_says(design, guess, rates):
    data = simulate(design, prevalence=0.3, n=400_000, **guess, random_seed=0)
    assert_binomial(data["trait"].sum(), 400_000, 0.3)
    cells = data.groupby([name for name in ("group", "trait") if name in data])["yes"]
    assert_binomial(cells.sum(), cells.size(), rates)


def test_the_optional_design_links_a_persons_two_answers():
    rng, n = np.random.default_rng(0), 100_000
    trait, shy, first_is_real, main_is_real = rng.random((4, n)) < [[0.05], [0.5], [0.7], [0.6]]
    first = np.where(first_is_real, shy, rng.random(n) < 0.25)
    main = np.where(~shy | main_is_real, trait, rng.random(n) < 0.3)
    data = simulate(OPTIONAL, prevalence=0.05, sensitivity=0.5, n=n, random_seed=1)
    tables = [np.bincount(4 * first + 2 * main + trait), np.bincount(data @ np.array([4, 2, 1]))]
    assert stats.chi2_contingency(tables).pvalue > 0.001


def test_counts_have_binomial_means_and_variances():
    truth, n = {"b": 0.1, "a": 0.4}, {"a": 50, "b": 10**9}
    data = simulate(FORCED, prevalence=truth, n=n, counts=True, surveys=2000, random_seed=0)
    assert list(data) == ["survey", "stratum", "n", "yes", "trait"]
    assert data["stratum"][:3].tolist() == ["b", "a", "b"]
    for label, rows in data.groupby("stratum"):
        rate = 1 / 6 + truth[label] * 2 / 3
        assert_binomial(rows["yes"].sum(), 2000 * n[label], rate)
        assert rows["yes"].var() == pytest.approx(n[label] * rate * (1 - rate), rel=4 / 1000**0.5)


def test_groups_get_their_shares_and_nobody_is_lost():
    data = simulate(
        LIE, prevalence=0.1, unknown=1, n={"a": 101, "b": 0}, groups={1: 3, 2: 1}, counts=True
    )
    assert data["n"].tolist() == [76, 25, 0, 0]


def test_a_seed_repeats_the_survey():
    first, second, other = (
        simulate(FORCED, prevalence=0.3, n=99, random_seed=s) for s in (1, 1, 2)
    )
    pd.testing.assert_frame_equal(first, second)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("design", "asked", "message"),
    [
        (FORCED, {"n": 10**9}, "Pass counts=True"),
        (FORCED, {"n": 2.5}, "whole number"),
        (FORCED, {"n": {"a": 5}, "prevalence": {"a": 0.1, "b": 0.2}}, "no entry for stratum 'b'"),
        (FORCED, {"prevalence": [0.1, 0.2]}, "mapping by stratum"),
        (FORCED, {"surveys": 0}, "above 0"),
        (designs.Warner(p="column"), {}, "no table"),
        (OPTIONAL, {}, "sensitivity level"),
        (LIE, {"unknown": 1, "groups": {1: 1}}, "with the keys 1, 2"),
    ],
)
def test_bad_simulations_are_refused(design, asked, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(design, **{"prevalence": 0.1, "n": 10} | asked)
