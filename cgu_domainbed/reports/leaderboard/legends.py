"""What a reader must know of a board: how much was run, and why to distrust cells that look complete."""

from collections.abc import Iterable, Iterator
from statistics import mode

from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.hparams import backbone_of, image_size_of
from cgu_domainbed.sweeps.host_tasks import SHARE


def extent(board: Board) -> str:
    lines = [line for line in board.lines if line.choices]
    choices = [choice for line in lines for choice in line.choices]
    trials = {line.label: span(len(cell.choices) for cell in line.cells if cell.choices) for line in lines}
    draws = {line.label: span(choice.n_draws for choice in line.choices) for line in lines}
    text = f"{_by_row(trials, 'trial')}, {_by_row(draws, 'hyperparameter draw')}."
    if any(len(cell.choices) == 1 for line in lines for cell in line.cells):
        text += " One trial says nothing of the spread."
    if all((choice.job.draw, choice.n_draws) == (0, 1) for choice in choices):
        text += " The hyperparameters were not searched."
    if board.saw_target:
        shares = sorted({choice.job.settings.get(SHARE, 0) for choice in choices})
        share = " or ".join(f"{100 * share:g}%" for share in shares)
        text += f" Each job was given {share} of the held-out in-split unlabelled, and scored on the rest."
    text += " Each job held out all of these domains at once." * board.at_once
    return text + " The other domains were not held out." * board.is_partial


def span(numbers: Iterable[int]) -> str:
    low, *others = sorted(set(numbers))
    return f"{low:,} to {others[-1]:,}" if others else f"{low:,}"


def _by_row(spans: dict[str, str], noun: str) -> str:
    """The usual number, and each row that has another."""
    usual = mode(spans.values())
    others = "; ".join(f"{text} for {label}" for label, text in spans.items() if text != usual)
    return f"{usual} {noun}{'s' * (usual != '1')}" + f" ({others})" * bool(others)


def cautions(board: Board) -> Iterator[str]:
    early = [
        f"{line.label} on {domain} ({count} of {len(cell.choices)} trials)"
        for line in board.lines
        for domain, cell in zip(board.domains, line.cells, strict=True)
        if (count := sum(choice.step == 0 for choice in cell.choices))
    ]
    if early:
        yield f"Warning: Step 0 was chosen for {'; '.join(early)}. That is a model after one update."
    for plural, read in (("backbones", backbone_of), ("image sizes", image_size_of)):
        rows: dict[str, dict[str, None]] = {}
        for line in board.lines:
            for value in filter(None, (read(choice.job) for choice in line.choices)):
                rows.setdefault(value, {})[line.label] = None
        if len(rows) > 1:
            which = "; ".join(f"{value} for {', '.join(labels)}" for value, labels in rows.items())
            yield f"Warning: The rows used different {plural}, so more than the method differs: {which}."
