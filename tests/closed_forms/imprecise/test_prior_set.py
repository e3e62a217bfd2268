import pickle

import numpy as np
import pytest

from rarebayes import PriorSet, closed_forms
from rarebayes.priors import Beta, Conjugate, Gamma, KClass, MvNormal, Normal

TRIANGLES = [
    PriorSet.hull(Gamma, [(1, 1), (3, 1), (1, 3), (1.5, 1.5)]),
    PriorSet.hull(Gamma, alpha=[1, 3, 1], beta=[1, 1, 3]),
    PriorSet.hull([Gamma(alpha=1, beta=1), Gamma(alpha=3, beta=1), Gamma(alpha=1, beta=3)]),
    PriorSet.inequalities(Gamma, [[1, 1], [-1, 0], [0, -1]], [4, -1, -1]),
    PriorSet.inequalities(Gamma, ["1 <= alpha <= 4 - beta", "beta/2 >= 0.5"]),
    PriorSet.inequalities(Gamma, "alpha + beta <= 4", alpha=(1, 9), beta=(1, np.inf)),
]


@pytest.mark.parametrize("triangle", TRIANGLES)
def test_every_spelling_gives_the_same_triangle(triangle):
    triangle = pickle.loads(pickle.dumps(triangle))
    corners = sorted((prior.alpha, prior.beta) for prior in triangle.corners())
    np.testing.assert_allclose(corners, [(1, 1), (1, 3), (3, 1)])
    assert Gamma(alpha=2, beta=2) in triangle
    assert Gamma(alpha=2.001, beta=2) not in triangle
    assert Beta(alpha=2, beta=2) not in triangle
    alpha, beta = np.array([triangle.point(prior) for prior in triangle.sample(300, 1)]).T
    assert min(alpha.min(), beta.min()) >= 1
    assert 3.8 < (alpha + beta).max() <= 4 + 1e-12


def test_elicited_sets_keep_mean_and_weight_in_range():
    gammas = PriorSet.elicited(mean=(1, 3), weight=(0.5, 2))
    found = sorted((prior.alpha / prior.beta, prior.beta) for prior in gammas.corners())
    np.testing.assert_allclose(found, [(1, 0.5), (1, 2), (3, 0.5), (3, 2)])
    betas = PriorSet.elicited(mean=(0.1, 0.3), weight=10, prior_class=Beta)
    np.testing.assert_allclose(
        sorted(map(tuple, map(betas.point, betas.corners()))), [(1, 9), (3, 7)]
    )
    assert repr(gammas) == "PriorSet.elicited(mean=(1, 3), weight=(0.5, 2))"


def test_expansion_to_named_coefficients():
    box = PriorSet.box(MvNormal, mu={"x": (0, 2), "one": 5}, sigma=(0.5, 2), rho=(-0.5, 0.5))
    wide = box.expand(["one", "x"])
    assert wide.labels == ("mu[one]", "mu[x]", "sigma[one]", "sigma[x]", "rho")
    np.testing.assert_array_equal(wide.region.lower, [5, 0, 0.5, 0.5, -0.5])
    assert MvNormal(mu=[5, 1], sigma=[0.5, 2], rho=0) in wide
    assert MvNormal(mu=[1, 5], sigma=1, rho=0) not in wide
    with pytest.raises(ValueError, match="no entry for 'z'"):
        box.expand(["one", "x", "z"])
    with pytest.raises(ValueError, match=r"rho=-0\.5 .* 3 coefficients"):
        PriorSet.box(MvNormal, mu=0, sigma=1, rho=(-0.5, 0.5)).expand("abc")


def test_inequalities_between_coefficients():
    ordered = PriorSet.inequalities(Normal, ["mu[a] <= mu[b]"], mu=(-1, 1), sigma=1).expand("ab")
    assert all(prior.mu[0] <= prior.mu[1] + 1e-12 for prior in ordered.sample(50, 1))
    assert Normal(mu=[0.5, 0], sigma=1) not in ordered


def test_a_kclass_box_means_its_valid_part():
    box = PriorSet.box(KClass, alpha=4, beta=1, delta3=(-1, 3), delta4=(-5, 30))
    delta3 = [prior.delta3 for prior in box.sample(2000, 1)]
    least, most = closed_forms.delta3_range(alpha=4)
    assert least <= min(delta3) < least + 0.1
    assert most - 0.2 < max(delta3) <= most
    assert "valid part" in box.notes[0]


def test_open_sets_have_members():
    unbounded = PriorSet.box(Normal, mu=(-np.inf, 0), sigma=(0, np.inf))
    assert not unbounded.is_compact
    assert all(prior in unbounded for prior in unbounded.sample(20, 1))
    assert Conjugate(xi2=0, xi1=-9, xi0=0) in PriorSet.inequalities(Conjugate, "xi1 <= xi0")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PriorSet.box(Gamma, alpha=(2, 1), beta=1), "empty"),
        (lambda: PriorSet.box(Gamma, alpha=(np.nan, 1), beta=1), "alpha=.nan"),
        (lambda: PriorSet.box(Gamma, alpha=(-1, 1), beta=1), "alpha=-1 .* negative"),
        (lambda: PriorSet.box(Gamma, alpha=[1, 2], beta=1), "tuple"),
        (lambda: PriorSet.box(Gamma, alpha=1), "'beta' is missing"),
        (lambda: PriorSet.box(Normal, mu=0, sd=1), "'sd' is not a parameter"),
        (lambda: PriorSet.box(Normal, mu=0, sigma=0), "sigma=0"),
        (lambda: PriorSet.box(Normal, mu=(0, 1e200), sigma=1), "mu=1e.200"),
        (lambda: PriorSet.box(Normal(mu=0, sigma=1)), "without brackets"),
        (lambda: PriorSet.box(KClass, alpha=1, beta=1, delta3=(2, 3), delta4=(0, 5)), "empty"),
        (lambda: PriorSet.box(Normal, mu=0, sigma=1).expand(range(300)), "limit is 500"),
        (lambda: PriorSet.hull(Gamma, []), "0 points"),
        (lambda: PriorSet.hull(Gamma, [(1, 2, 3)]), "each point"),
        (lambda: PriorSet.inequalities(Gamma, ["alpha + beta <= -1"]), "empty"),
        (lambda: PriorSet.inequalities(Gamma, ["alpha >= 2"], alpha=(0, 1), beta=1), "empty"),
        (lambda: PriorSet.inequalities(Gamma, ["alpha * beta <= 1"]), "not a linear"),
        (lambda: PriorSet.inequalities(Gamma, ["print(1) <= 1"]), "not a linear"),
        (lambda: PriorSet.inequalities(Gamma, [[1, 2, 3]], [1]), "A has shape"),
        (lambda: PriorSet.elicited(mean=(1, 2), weight=0), "weight=0"),
        (lambda: MvNormal(mu=[0, 0, 0], sigma=1, rho=-0.5), "rho=-0.5"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
