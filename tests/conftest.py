import os
from pathlib import Path

import pytest

# Workers already fill the cores, and more threads only make them wait for each other.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared_data():
    """Read a public survey from beside the checkout; their licence keeps them out of it."""

    def read(name):
        import pandas as pd

        path = ROOT.parent / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"../shared/data/{name} is absent")
        return pd.read_csv(path)

    return read


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture
def run_command(capsys):
    """Run `rarebayes` with these arguments; return its status, output and error output."""
    from rarebayes.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
