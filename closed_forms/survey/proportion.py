"""The posterior of a proportion behind one randomized question: Results 1 and 2."""

from typing import Any

import numpy as np

from rarebayes.closed_forms import checks, designs, priors
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.labelled import require_same_labels
from rarebayes.closed_forms.quadrature.adaptive import integrate
from rarebayes.closed_forms.quadrature.tabulated import ProportionPosterior
from rarebayes.closed_forms.survey.kernel import PROPORTION_PRIORS, Kernel, PriorShape, Terms

JEFFREYS = priors.Beta(alpha=0.5, beta=0.5)
UNIFORM = priors.Beta(alpha=1, beta=1)


def proportion_posterior(
    yes: Any, n: Any, *, design: designs.BinaryDesign, prior: priors.Prior = JEFFREYS
) -> ProportionPosterior:
    """Return the exact posterior of the share with a trait, after `yes` of `n` said yes.

    The paper's double sum has n² terms; this is the same distribution by quadrature, at a cost
    that does not depend on n.

    Parameters
    ----------
    design
        A one-question design. For the paper's sensitivity level, pass `design.first_question`.
    prior
        Beta, or a Gamma or K-class cut off at 1. Beta(alpha=1, beta=1) gives Remark 1.
    """
    designs.require_binary(design)
    checks.instance("prior", prior, PROPORTION_PRIORS, "priors.Beta, Gamma or KClass")
    require_same_labels(yes=yes, n=n)
    yes, n = checks.successes("yes", yes, n)
    if_not, if_trait = design.yes_rates()
    inputs = checks.broadcast(
        yes=yes, n=n, yes_if_not=if_not, yes_if_trait=if_trait, **prior.parameters
    )
    shape, size = inputs[0].shape, inputs[0].size
    if not size:
        raise ValueError(f"yes has shape {shape}, with no counts in it. Pass at least one count.")
    terms = Terms.binomial(np.arange(size), size, *(values.ravel() for values in inputs[:4]))
    return posterior_from_terms(terms, PriorShape.of(prior, shape), shape)


def posterior_from_terms(
    terms: Terms, prior: PriorShape, shape: tuple[int, ...]
) -> ProportionPosterior:
    """Return the posteriors for any linear likelihoods, integrating each distinct one once."""
    chosen, rows = terms.distinct(*prior.columns)
    kernel = Kernel(terms.take(chosen), prior.take(chosen))
    require_integrable(kernel.power)
    kernel, peaks = kernel.centred()
    integrals = integrate(kernel.log_ratio, peaks)
    return ProportionPosterior(integrals, rows.reshape(shape), kernel.log_ratio)


def require_integrable(power: Array, name: str = "prior") -> None:
    """Refuse a density that behaves like 1/x near 0."""
    if np.any(power <= 0):
        raise ValueError(
            f"{name} has alpha=0, and these answers do not rule out a proportion of 0, so there is "
            "no posterior. Pass a prior with alpha above 0."
        )
