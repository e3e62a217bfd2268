"""The examples of the README and of the manual must run."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def examples_in(text):
    """Yield each Python block, and the arguments of each `rarebayes` command in a shell block."""
    for language, block in re.findall(r"^```(python|sh|bash)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            yield block
        else:
            lines = re.findall(r"^(?:uv run )?rarebayes (.*)", block.replace("\\\n", " "), re.M)
            yield from (shlex.split(line, comments=True) for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if any(examples_in(text))])
def test_examples_run(page, run_command, examples, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(examples)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for example in examples_in(PAGES[page]):
        if isinstance(example, str):
            exec(compile(example, page, "exec"), namespace)
        else:
            status, _, error = run_command(*example)
            assert status == 0, (example, error)
