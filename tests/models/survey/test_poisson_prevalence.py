import numpy as np
import pytest
from kclass_reference import Reference

import rarebayes as rb
from rarebayes import designs, losses, priors

DESIGN = designs.OptionalUnrelated(p_a=0.35, pi_a=0.002, p_b=0.5, pi_b=0.25)
DATA = {
    "region": ["a", "b"],
    "yes": [31, 0],
    "first": [300, 900],
    "n": [1000, 2000],
    "size": [1, 3],
}
GAMMA = priors.Gamma(alpha=1, beta=1)


def fitted(data=DATA, **options):
    defaults = {"design": DESIGN, "n": "n", "strata": "region", "rate_prior": GAMMA}
    return rb.poisson_prevalence(data, answer="yes", sensitive="first", **defaults | options)


def plug_in(yes_rate, sensitivity):
    return (yes_rate - sensitivity * 0.65 * 0.002) / (1 - sensitivity * 0.65)


def test_estimates_follow_results_4_and_5():
    prior = priors.KClass(alpha=4, beta=1, delta3=0.75, delta4=5)
    table = fitted(rate_prior=prior, sizes="size").estimates(losses.Linex(c=0.5))
    rate = -np.log(float(Reference(4, 1, 0.75, 5, total=31, exposure=1).laplace(0.5))) / 0.5
    first = table.loc["a"]
    assert first["rate_bayes"] == pytest.approx(rate)
    assert first["prevalence"] == pytest.approx(plug_in(rate / 1000, first["sensitivity_bayes"]))
    assert first["prevalence_classical"] == pytest.approx(plug_in(0.031, 0.35))
    assert table["prevalence"].iloc[-1] == pytest.approx(table["prevalence"][:2] @ [0.25, 0.75])


def test_a_negative_plug_in_is_flagged():
    fit = fitted()
    assert list(fit.estimates()["out_of_range"]) == [False, True]
    assert "outside [0, 1] in stratum 'b'" in repr(fit)


def test_the_result_shows_the_priors_pull():
    fit = fitted()
    influence, level = fit.prior_influence().loc["a"], fit.summary().loc["a", "sensitivity_mean"]
    assert fit.summary().loc["a", "mean"] == pytest.approx(16)
    assert influence["prior_prevalence"] == pytest.approx(plug_in(0.001, level))
    assert influence["shift"] == pytest.approx(plug_in(0.016, level) - plug_in(0.031, level))
    assert any("rate_prior moved the estimate" in note for note in fit.notes)


def test_replicates_are_the_exposure():
    fit = fitted(DATA | {"yes": [239, 559]}, replicates=1000)
    np.testing.assert_allclose(fit.summary()["mean"], np.array([240, 560]) / 1001)


def test_robustness_marks_priors_that_are_not_densities():
    fit = fitted()
    table = fit.robustness(c=[-1, 0.5], deltas=[(0, 0), (0.15, 2), (0.75, 5)])
    assert list(table.columns) == ["(0, 0)", "(0.15, 2)", "(0.75, 5) not a density"]
    assert table.iloc[:, 2].isna().all()
    rate = np.log(float(Reference(1, 1, 0.15, 2, total=31, exposure=1).laplace(-1)))
    expected = plug_in(rate / 1000, fit.summary().loc["a", "sensitivity_mean"])
    assert table.loc[("a", -1), "(0.15, 2)"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate_prior": priors.Beta(alpha=1, beta=1)}, "rate_prior=Beta"),
        ({"rate_prior": priors.Gamma(alpha=0, beta=0)}, "no posterior"),
        ({"design": designs.Direct()}, "OptionalUnrelated"),
        ({"replicates": 0}, "replicates"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted(**options)
