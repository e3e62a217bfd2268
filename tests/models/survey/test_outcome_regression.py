import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from field_designs import CHEATING, FORCED, LIE, OPTIONAL
from scipy import special, stats

import rarebayes as rb
from rarebayes import designs, priors

WIDE = priors.Normal(mu=0, sigma=100)


def survey(kind, n=1500, design=FORCED, level=-1.0, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    trait = (rng.random(n) < special.expit(level + x)) * 1.0
    mean, group = effect * trait + 0.5 * x, 1 + np.arange(n) % 2
    if design is LIE:
        rate = np.where(group == 1, *(m.yes_probability(trait, 0.8) for m in LIE.designs.values()))
    else:
        rate = design.yes_probability(trait)
    y = {
        "normal": mean + rng.normal(size=n),
        "skewed": mean + rng.lognormal(0, 0.8, n),
        "binary": (rng.random(n) < special.expit(mean)) * 1,
    }[kind]
    return pd.DataFrame({"y": y, "said": (rng.random(n) < rate) * 1, "x": x, "group": group})


def fit(data, formula="y ~ said + x", design=FORCED, **options):
    options = {"answer": "said", "random_seed": 0, "method": "importance", "draws": 3000} | options
    return rb.outcome_regression(formula, data, design=design, **options)


@pytest.mark.parametrize(
    ("kind", "errors"), [("binary", "any"), ("normal", "any"), ("normal", "normal")]
)
def test_a_direct_question_gives_two_ordinary_regressions(kind, errors):
    data = survey(kind, design=designs.Direct())
    table = fit(data, "y ~ said * x", designs.Direct(), errors=errors).summary()
    outcome = (
        smf.logit("y ~ said * x", data).fit(disp=0)
        if kind == "binary"
        else smf.ols("y ~ said * x", data).fit()
    )
    for prefix, peer in (("", outcome), ("trait: ", smf.logit("said ~ x", data).fit(disp=0))):
        rows = table.loc[prefix + peer.params.index]
        assert np.all(np.abs(rows["mean"].to_numpy() - peer.params) < 0.2 * peer.bse)
        np.testing.assert_allclose(rows["sd"], peer.bse, rtol=0.08)


def test_a_binary_outcome_matches_quadrature():
    table = {(0, 0): 60, (0, 1): 35, (1, 0): 20, (1, 1): 35}
    data = pd.DataFrame(np.repeat(list(table), list(table.values()), axis=0), columns=["said", "y"])
    prior = priors.Normal(mu=0, sigma=1.5)
    found = fit(data, "y ~ said", prior=prior, trait_prior=prior, draws=20_000)
    intercept, effect, level = np.meshgrid(*[np.linspace(-7, 7, 113)] * 3, sparse=True)
    log_density = -(intercept**2 + effect**2 + level**2) / 4.5
    for (said, y), count in table.items():
        chance = sum(
            stats.bernoulli.pmf(trait, special.expit(level))
            * stats.bernoulli.pmf(said, (1 + 4 * trait) / 6)
            * stats.bernoulli.pmf(y, special.expit(intercept + effect * trait))
            for trait in (0, 1)
        )
        log_density = log_density + count * np.log(chance)
    weight = special.softmax(log_density)
    exact = [np.sum(weight * values) for values in (intercept, effect, level)]
    summary = found.summary()
    assert np.all(
        np.abs(summary["mean"] - exact) < 4 * summary["sd"] / found.diagnostics["ess"] ** 0.5
    )
    gap = np.sum(weight * (special.expit(intercept + effect) - special.expit(intercept)))
    row = found.effect().loc["difference"]
    assert abs(row["mean"] - gap) < 4 * row["sd"] / 3000**0.5


@pytest.mark.parametrize(
    ("kind", "design", "errors"),
    [
        ("binary", FORCED, "any"),
        ("skewed", FORCED, "any"),
        ("normal", LIE, "any"),
        ("normal", FORCED, "normal"),
    ],
)
def test_the_effect_is_recovered_where_the_raw_answer_understates_it(kind, design, errors):
    data = survey(kind, 5000, design)
    table = fit(data, design=design, errors=errors).summary()
    truth = {"said": 1, "x": 0.5, "trait: Intercept": -1, "trait: x": 1}
    truth |= {"honesty": 0.8} if design is LIE else {}
    rows = table.loc[list(truth)]
    assert np.all(np.abs(rows["mean"] - pd.Series(truth)) < 3.5 * rows["sd"])
    assert smf.ols("y ~ said + x", data).fit().conf_int().loc["said", 1] < 0.7


def test_skew_is_not_taken_for_an_effect():
    data = survey("skewed", level=-2.5, effect=0)
    found = fit(data)
    assert abs(found.summary().loc["said", "mean"]) < 3 * found.summary().loc["said", "sd"]
    assert any("long tails" in note for note in found.notes)
    with pytest.raises(rb.AccuracyError, match="errors='normal' does not fit"):
        fit(data, errors="normal")


def test_units_do_not_matter():
    data = survey("normal", 500)
    plain = fit(data).summary()
    moved = fit(data.assign(y=1e9 + 1e3 * data["y"], x=1e-6 * data["x"] + 1)).summary()
    assert moved.loc["said"].tolist() == pytest.approx(1e3 * plain.loc["said"], rel=1e-3)


def test_predictions_missing_rows_and_pickling():
    data = survey("binary", 600).astype({"said": object, "x": float})
    data["said"] = data["said"].map({1: "Yes", 0: "no"})
    data.loc[:2, "said"], data.loc[5, "x"] = None, np.nan
    found = pickle.loads(pickle.dumps(fit(data, trait="~ x + C(group)")))
    assert (found.n, found.n_missing) == (596, 4)
    assert "4 of 600 rows" in found.notes[0]
    assert "trait: C(group)[2]" in found.summary().index
    used = data.dropna()
    means = [found.predict(used.assign(said=has))["mean"].mean() for has in ("no", "yes")]
    assert means == pytest.approx(found.effect()["mean"][:2].tolist())
    assert "percentage points" in found.finding
    assert found.idata.posterior["coefficients"].sel(coefficient="said").shape[0] == 4


def test_the_nigeria_survey_with_its_dotted_names(shared_data):
    formula = "civic ~ rr.q1 + cov.asset.index + cov.female"
    found = fit(shared_data("nigeria.csv"), formula, answer="rr.q1")
    prevalence = found.effect().loc["prevalence"]
    assert abs(prevalence["mean"] - 0.2619) < prevalence["sd"] / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ x"}, "must have answer='said' on its right"),
        ({"formula": "y ~ said + (1 | group)"}, "cannot have group terms"),
        ({"formula": "group ~ said"}, "Recode a binary outcome"),
        ({"formula": "x ~ said + I(2 * x)"}, "exact function|both sides|response"),
        ({"trait": "~ y"}, "cannot use the answer or the outcome"),
        ({"design": CHEATING}, "does not identify"),
        ({"design": designs.LieDetector(p=0.7)}, "does not identify"),
        ({"design": OPTIONAL}, "one-question design"),
        ({"family": "binomial"}, "Recode a binary outcome"),
        ({"unknown_prior": WIDE}, "needs a design with an unknown"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(survey("normal", 50), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "design"), [("binary", FORCED), ("normal", LIE)])
def test_nuts_agrees_with_importance_sampling(kind, design):
    data = survey(kind, 800, design, level=0)
    first, second = (fit(data, design=design, method=m, draws=None) for m in ("importance", "nuts"))
    assert second.method == "nuts"
    error = first.summary()["sd"] * np.sqrt(sum(1 / f.diagnostics["ess"] for f in (first, second)))
    assert np.all(np.abs(first.summary()["mean"] - second.summary()["mean"]) < 4 * error)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "skewed"])
def test_intervals_cover_the_effect(kind):
    rows = [
        fit(survey(kind, 600, seed=seed), draws=2000).summary().loc["said"] for seed in range(150)
    ]
    held = sum(row["lower"] < 1 < row["upper"] for row in rows)
    print(f"coverage {held / 150:.3f}")
    assert stats.binomtest(held, 150, 0.95).pvalue > 0.001
