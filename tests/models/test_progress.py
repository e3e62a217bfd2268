import sys
import time

import pytest

from rarebayes.models import progress


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(progress, "is_watched", lambda: True)
    return lambda seconds: monkeypatch.setattr(progress, "PATIENCE", seconds)


def test_quick_work_shows_nothing(watched, capsys):
    watched(60)
    with progress.working("Adding"):
        assert list(progress.track(range(5), "Counting")) == list(range(5))
    assert capsys.readouterr().err == ""


def test_slow_steps_show_a_bar_and_lose_no_item(watched, capsys):
    watched(0)
    assert list(progress.track(range(5), "Counting")) == list(range(5))
    assert "Counting" in capsys.readouterr().err


def test_slow_work_without_steps_shows_a_clock(watched, capsys):
    watched(0.01)
    with progress.working("Adding"):
        for _ in range(3000):
            if "Adding" in sys.stderr.getvalue():
                break
            time.sleep(0.01)
    assert "Adding" in capsys.readouterr().err
