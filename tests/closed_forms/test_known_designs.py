import dataclasses

import numpy as np
import pytest

from rarebayes import designs


@pytest.mark.parametrize(
    ("design", "rates"),
    [
        (designs.Direct(), (0, 1)),
        (designs.Warner(p=0.7), (0.3, 0.7)),
        (designs.Crosswise(p=0.25), (0.75, 0.25)),
        (designs.Triangular(p=0.25), (0.25, 1)),
        (designs.Mangat(p=0.7), (0.3, 1)),
        (designs.UnrelatedQuestion(p=0.7, unrelated=0.4), (0.12, 0.82)),
        (designs.ForcedResponse(yes=0.2, no=0.1), (0.2, 0.9)),
        (designs.Custom(yes_if_trait=0.8, yes_if_not=0.3), (0.3, 0.8)),
    ],
)
def test_yes_rates(design, rates):
    assert design.yes_rates() == pytest.approx(rates)


def test_linked_answers_match_simulated_people():
    rng, people = np.random.default_rng(1), 400_000
    carrier, shy = rng.random((2, people)) < [[0.1], [0.4]]
    real_b, harmless_b, real_a, harmless_a = rng.random((4, people)) < [[0.7], [0.25], [0.3], [0.5]]
    first, main = np.where(real_b, shy, harmless_b), np.where(~shy | real_a, carrier, harmless_a)
    design = designs.OptionalUnrelated(p_a=0.3, pi_a=0.5, p_b=0.7, pi_b=0.25)
    for said in ((0, 0), (0, 1), (1, 0), (1, 1)):
        chance = design.pair_probability(*said, 0.1, 0.4)
        share = np.mean((first == said[0]) & (main == said[1]))
        assert abs(share - chance) < 4.5 * np.sqrt(chance * (1 - chance) / people)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: designs.Warner(p=0.5), "say nothing about prevalence"),
        (lambda: designs.Mangat(p=0), "say nothing about prevalence"),
        (lambda: designs.Triangular(p=1), "say nothing about prevalence"),
        (lambda: designs.Warner(p=70), "p=70.*from 0 to 1"),
        (lambda: designs.Warner(p=np.nan), "p=nan"),
        (lambda: designs.Warner(p={"a": 2}), r"p\['a'\]=2"),
        (lambda: designs.ForcedResponse(yes=0.6, no=0.5), r"yes \+ no=1.1"),
        (lambda: designs.OptionalUnrelated(p_a=0.5, pi_a=0, p_b=0, pi_b=0.2), "p_b=0"),
    ],
)
def test_impossible_designs_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_designs_are_keyword_only_and_immutable():
    with pytest.raises(TypeError):
        designs.ForcedResponse(0.1, 0.2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        designs.Warner(p=0.7).p = 0.8
