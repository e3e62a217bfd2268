"""`rarebayes validate`: the paper reproduced, and its closed forms checked by NUTS."""

import typer

import rarebayes as rb
from rarebayes.cli import options

_KNOWN_MISPRINTS = 3


def command(seed: options.Seed = 0) -> None:
    """Print the paper's Table 1, and compare its closed forms with NUTS."""
    table = rb.validation.table1()
    print(table, end="\n\n", flush=True)
    priors = rb.validation.compare_paper_priors(seed)
    print("The paper's priors, with few data and with Table 1's (a count in an exposure)")
    print(priors, end="\n\n", flush=True)
    planted = rb.validation.planted_errors(seed)
    print("Two planted errors, which must fail: Result 2 as printed, and a gamma for the K-class")
    print(planted, end="\n\n")
    differs = planted.table["status"] == "DIFFERS"
    outcomes = {
        "Table 1 is reproduced": len(table.misprints) == _KNOWN_MISPRINTS,
        "NUTS agrees with the closed forms": priors.passed,
        "Both planted errors are caught": differs.groupby("variable").any().all(),
    }
    for claim, holds in outcomes.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    if not all(outcomes.values()):
        raise typer.Exit(1)
