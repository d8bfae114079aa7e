"""The photos' tables in results/leaderboards.md. Each sweep has its paired differences from ERM."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from cgu_domainbed.reports.leaderboard.board import Board

SWEEPS = ("pacs-small", "office31", "style-shortcut", "yale-b")


def from_erm(board: Board) -> dict[str, str]:
    """On average over the domains, with Student's interval over the trials."""
    found = board.minus("ERM").averages
    return {label: "{:+.1f} ({:+.1f} to {:+.1f})".format(d.mean, *d.interval) for label, d in found.items()}


def extra_trees(records: Path) -> list[str]:
    """A row for the table of Yale B."""
    lines = (records / "yale-b-trees.jsonl").read_text("utf-8").splitlines()
    errors = np.array([json.loads(line)["relative_mse"] for line in lines])
    return ["Extra trees", *(f"{x:.1f}" for x in (*errors.mean(0), errors.mean())), str(len(errors)), ""]


def grad_cam(records: Path) -> list[list[str]]:
    shares = pd.read_json(records / "grad-cam.jsonl", lines=True).pivot_table("share", "algorithm", "env")
    rows = [[str(name), *(f"{x:.1f}" for x in (*row, row.mean()))] for name, row in shares.iterrows()]
    return [["Algorithm", *"ACPS", "Avg"], *rows]


TABLES = {"grad-cam": grad_cam}
