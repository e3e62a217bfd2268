"""Tables and arguments as users have them to hand: each is read rightly, or refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarebayes as rb
from rarebayes import closed_forms, designs, losses, priors, validation
from rarebayes.cli.parsing import parse_codes, parse_value

DIRECT = designs.Direct()
OPTIONAL = designs.OptionalUnrelated(p_a=0.6, pi_a=0.3, p_b=0.7, pi_b=0.25)
COUNTS = pd.DataFrame({"g": [1, 1, 2, 2], "yes": [30, 40, 50, 60], "n": [100, 150, 200, 250]})
BY_LETTER = {"g": ["b", "a"], "yes": [30, 60], "n": [100, 150]}


def fit(data, **options):
    return rb.prevalence(data, **{"design": DIRECT, "pooling": "none"} | options)


def test_a_dict_of_dicts_gives_every_row():
    assert fit(COUNTS.to_dict(), n="n").summary()["classical"].item() == pytest.approx(180 / 700)


@pytest.mark.parametrize(
    ("answers", "codes"),
    [([True, False, False], {0: "yes", 1: "no"}), ([1, 0, 0], {False: "yes", True: "no"})],
)
def test_codes_treat_booleans_and_numbers_alike(answers, codes):
    assert fit({"yes": answers}, codes=codes).summary()["classical"].item() == pytest.approx(2 / 3)


def test_a_series_by_stratum_is_read_by_label():
    data = COUNTS[:2].assign(g=[1, 0])
    found = fit(data, n=data.groupby("g")["n"].sum(), strata="g")
    assert found.summary()["n"].to_dict() == {0: 150, 1: 100}


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (COUNTS, {"n": COUNTS["n"], "strata": "g"}, "Series with the data's own index"),
        (COUNTS, {"n": "n", "strata": "g", "sizes": COUNTS["n"]}, "the data's own index"),
        (COUNTS, {"n": "n", "strata": "g", "sizes": COUNTS.set_index("g")["n"]}, "several entries"),
        (COUNTS, {"n": "n", "design": OPTIONAL, "sensitive": "yes"}, "also the column of main"),
        ({"yes": [1, 0] * 20}, {"n": 40}, "equals the number of rows"),
        ({"yes": [1, 0, 0], "n": [100, 200, 300]}, {}, "Pass n='n'"),
        (pd.DataFrame([[0, 1, 50], [0, 2, 60]]), {"answer": 1, "n": 2}, "column of that name"),
        ({"yes": pd.Series([1, 0]), "g": pd.Series([1, 1], [4, 5])}, {}, "indexes differ"),
        ({"yes": np.ones((3, 2))}, {}, "is not a column"),
    ],
)
def test_what_could_be_misread_is_refused(data, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fit(data, **options)


def test_closed_forms_refuse_series_in_different_orders():
    yes, n = pd.Series({"a": 1, "b": 20}), pd.Series({"b": 100, "a": 30})
    for function in (closed_forms.proportion_posterior, closed_forms.classical_proportion):
        with pytest.raises(ValueError, match="different orders"):
            function(yes, n, design=DIRECT)
    prior = priors.Gamma(alpha=1, beta=1)
    with pytest.raises(ValueError, match="different orders"):
        closed_forms.rate_posterior(yes, n, prior=prior)
    aligned = closed_forms.rate_posterior(yes, n.reindex(yes.index), prior=prior)
    assert aligned.mean() == pytest.approx([2 / 31, 21 / 101])


def test_a_loss_given_a_fit_says_what_to_pass():
    with pytest.raises(TypeError, match=r"fit\.posterior\(\)"):
        losses.SquaredError().estimate(fit(COUNTS, n="n"))


def test_validation_reads_a_series_by_label():
    found = fit(BY_LETTER, n="n", strata="g", random_seed=1)
    study = validation.coverage(found, pd.Series({"a": 0.4, "b": 0.1}), simulations=20)
    assert study.table["truth"].to_dict() == {"prevalence[b]": 0.1, "prevalence[a]": 0.4}
    with pytest.raises(ValueError, match="no entry for stratum 'b'"):
        validation.coverage(found, {"prevalence": {"a": 0.4}})
    means = pd.Series({"a": 60.5 / 151, "b": 30.5 / 101})
    assert validation.compare(found, {"prevalence": means}, idata=found.idata).passed


def test_strata_that_are_tuples_can_be_saved(tmp_path):
    rb.save(fit(BY_LETTER | {"g": [(1, "a"), (2, "b")]}, n="n", strata="g"), tmp_path / "x.nc")
    with xr.open_datatree(tmp_path / "x.nc") as tree:
        assert list(tree["posterior"]["stratum"].values) == ["(1, 'a')", "(2, 'b')"]


def test_a_binary_outcome_may_vary_in_letter_case():
    data = rb.planning.simulate(DIRECT, prevalence=0.4, n=300, random_seed=1)
    data["ill"] = np.resize(["Yes", "yes", "no"], len(data))
    found = rb.outcome_regression("ill ~ yes", data, answer="yes", design=DIRECT, random_seed=1)
    assert found.settings["family"] == "binomial"


def test_a_key_typed_twice_is_refused():
    with pytest.raises(ValueError, match="'1' more than once"):
        parse_codes("1=yes, 1=no")
    with pytest.raises(ValueError, match="'city' more than once"):
        parse_value("--sizes", "{city: 1, city: 2}")
    with pytest.raises(ValueError, match="'p' more than once"):
        parse_value("--design", "Warner(p=0.7, p=0.8)", designs)


def test_a_stratum_keeps_the_weight_of_its_missing_answers():
    yes = np.r_[np.resize([1, 1, 1, 0], 100), np.full(100, np.nan), np.resize([1, 0, 0, 0], 200)]
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 200), "yes": yes, "w": 3.0})
    found = fit(data, strata="g", weights="w").summary().loc["population"]
    assert found["classical"] == pytest.approx((0.75 + 0.25) / 2)
    with pytest.raises(ValueError, match="stratum 'a', which has no answers"):
        fit(data[100:], strata="g", weights="w")


def test_the_finding_for_a_single_stratum():
    assert "of stratum 1 has the trait" in fit(COUNTS[:2], n="n", strata="g").finding
