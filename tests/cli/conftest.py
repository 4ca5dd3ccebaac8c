import numpy as np
import pytest

from monitor.cli import main
from tests.support import draw, write_table

CLASSES = ["ok", "fraud"]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that holds a reference at about 20% fraud, and a config."""
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "ref.csv", CLASSES, *draw(np.random.default_rng(0), [0.8, 0.2], 4000))
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, window: 1000}}")

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def scores_file(tmp_path):
    """Writes scores.csv from (share of fraud, rows) parts."""

    def write(*parts, labelled=False, temperature=1, **columns):
        rng = np.random.default_rng(1)
        drawn = [draw(rng, [1 - p, p], rows, temperature=temperature) for p, rows in parts]
        scores, labels = map(np.concatenate, zip(*drawn, strict=True))
        return write_table(
            tmp_path / "scores.csv", CLASSES, scores, labels if labelled else None, **columns
        )

    return write
