import pickle
from itertools import product

import numpy as np
import pytest
from field_designs import FORCED, LIE, OPTIONAL

from rarebayes import designs
from rarebayes.planning import allocate, best_design, plan, privacy, sample_size, standard_error

SIZES, GUESS = {"a": 900, "b": 12, "c": 300}, {"a": 0.01, "b": 0.5, "c": 0.3}


@pytest.mark.parametrize(
    "design", [FORCED, designs.Direct(), designs.Warner(p={"a": 0.9, "b": 0.501, "c": 0.7})]
)
def test_the_allocation_is_the_best_in_whole_people(design):
    share = np.array(list(SIZES.values())) / 1212
    by_stratum = {
        k: np.array(list(v.values())) for k, v in design.parameters.items() if hasattr(v, "keys")
    }
    variance = (
        standard_error(design.replace(**by_stratum), prevalence=list(GUESS.values()), n=1) ** 2
    )
    options = [(a, b, 80 - a - b) for a, b in product(range(2, 77), range(2, 13)) if a + b <= 78]
    best = min(options, key=lambda n: share**2 @ (variance / n))
    table = allocate(design, sizes=SIZES, prevalence=GUESS, n=80)
    assert table["n"].tolist() == [*best, 80]
    assert table["se"].iloc[-1] == pytest.approx(np.sqrt(share**2 @ (variance / best)))
    assert table["proportional_n"].tolist() == [58, 2, 20, 80]


def test_a_budget_follows_the_square_root_of_cost():
    costs = {"near": 1, "far": 9}
    table = allocate(
        FORCED, sizes={"near": 0.5, "far": 0.5}, prevalence=0.1, budget=12_000, costs=costs
    )
    assert table["n"].tolist() == [3000, 1000, 4000]
    assert table["proportional_n"].tolist() == [1200, 1200, 2400]


def test_equal_strata_share_what_is_left_over():
    table = allocate(FORCED, sizes=dict.fromkeys(range(7), 1000), prevalence=0.1, n=100)
    assert sorted(table["n"]) == [14] * 5 + [15] * 2 + [100]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"n": 5}, "smallest samples"),
        ({"n": 2000}, "hold only 1,212"),
        ({"budget": 9}, "with costs"),
    ],
)
def test_impossible_allocations_are_refused(asked, message):
    with pytest.raises(ValueError, match=message):
        allocate(FORCED, sizes=SIZES, prevalence=0.1, **asked)


@pytest.mark.parametrize(
    ("design", "epsilon", "if_yes", "if_no"),
    [
        (designs.Warner(p=0.75), np.log(3), 1 / 4, 1 / 28),
        (designs.Crosswise(p=0.25), np.log(3), 1 / 28, 1 / 4),
        (designs.ForcedResponse(yes=0.2, no=0.1), np.log(8), 1 / 3, 1 / 73),
        (designs.Triangular(p=0.25), np.inf, 4 / 13, 0),
        (designs.Direct(), np.inf, 1, 0),
        (OPTIONAL, np.log(6), 0.4, 0.028 / 0.82),
    ],
)
def test_privacy_by_hand(design, epsilon, if_yes, if_no):
    found = privacy(design, prevalence=0.1)
    assert [found.epsilon, found.trait_if_yes, found.trait_if_no] == pytest.approx(
        [epsilon, if_yes, if_no]
    )


def test_the_least_protected_group_counts():
    found = privacy(LIE, unknown=0.8)
    assert found.summary()["epsilon"].to_dict() == pytest.approx({1: 0, 2: np.log(4)})
    assert found.epsilon == pytest.approx(np.log(4))
    with pytest.raises(ValueError, match="Pass a guess"):
        _ = found.trait_if_yes


@pytest.mark.parametrize("prevalence", [0.001, 0.05, 0.3])
@pytest.mark.parametrize(
    "limits", [{"epsilon": 1.2}, {"trait_if_yes": 0.4}, {"epsilon": 2, "trait_if_yes": 0.32}]
)
def test_no_design_on_a_grid_beats_the_best(prevalence, limits):
    if_not, if_trait = np.meshgrid(*[np.linspace(1e-9, 1 - 1e-9, 801)] * 2)
    rate = if_not + (if_trait - if_not) * prevalence
    ratios = np.abs(np.log([if_trait / if_not, (1 - if_trait) / (1 - if_not)])).max(axis=0)
    allowed = (ratios <= limits.get("epsilon", np.inf)) & (if_trait > if_not)
    allowed &= prevalence * if_trait / rate <= limits.get("trait_if_yes", 1)
    least = np.min(np.sqrt(rate * (1 - rate))[allowed] / (if_trait - if_not)[allowed])
    design = best_design(**limits, prevalence=prevalence)
    assert 0.85 * least < standard_error(design, prevalence=prevalence, n=1) <= least * (1 + 1e-8)
    found = privacy(design, prevalence=prevalence)
    assert all(getattr(found, name) <= limit * (1 + 1e-12) for name, limit in limits.items())


def test_impossible_privacy_is_refused():
    with pytest.raises(ValueError, match="above the prevalence"):
        best_design(trait_if_yes=0.05, prevalence=0.1)
    with pytest.raises(ValueError, match="say nothing"):
        best_design(epsilon=0)


def test_a_plan_gathers_the_parts():
    sizes, guess = {"a": 9000, "b": 1000}, {"a": 0.02, "b": 0.3}
    found = pickle.loads(pickle.dumps(plan(FORCED, prevalence=guess, sizes=sizes)))
    assert found.n == sample_size(FORCED, prevalence=0.048)
    assert found.tables()["Allocation to strata"]["n"].iloc[-1] == found.n
    assert found.privacy.trait_if_yes == privacy(FORCED, prevalence=0.3).trait_if_yes
    assert f"With {found.n:,} answers" in found.finding
    with pytest.raises(ValueError, match="Pass only one"):
        plan(FORCED, prevalence=0.1, n=100, power=0.8)
