"""A killed job of one of our methods goes on from its last checkpoint, and ends as if never stopped."""

import json
import os
import sys
import time
from typing import Any

import torch

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.loading import read_saved
from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.formats import FORMAT_VERSION, can_resume
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.plugin.distinct import fingerprints
from cgu_domainbed.plugin.job import Job, note
from cgu_domainbed.settings import migrated_settings

CHECKPOINT = "checkpoint.pt"
LONGEST_GAP = 300  # Seconds between checkpoints, where the host's own lie further apart.
_WITHOUT_EFFECT = {"data_dir", "output_dir", "skip_model_save", "save_model_every_checkpoint"}


class Checkpoints:
    """The host always starts at step 0, so a resumed job idles through the steps that it has taken."""

    def __init__(self, job: Job, learner: Learner) -> None:
        self.job, self.learner = job, learner
        self.path, self.records = job.folder / CHECKPOINT, job.folder / "results.jsonl"
        self.identity, self.saved_at = self._identity(), time.monotonic()
        self.pending = self._read() if self.path.exists() else {}
        if self.pending:
            learner.load_state_dict(self.pending["model_dict"])
            print(f"Resuming at step {learner.steps_taken}, from {self.path}.")

    def before_step(self) -> None:
        """Save after each of the host's records, at intervals, and before the long last step."""
        logs, step = self.job.variables["checkpoint_vals"], self.learner.steps_taken
        is_overdue = time.monotonic() - self.saved_at > LONGEST_GAP
        if self.pending:  # Only now is the model on its device, and are the idle steps' records written.
            self.learner.load_training_state(self.pending["training"])
            self.records.write_text(self.pending["records"], encoding="utf-8")
            logs.clear()  # Or the idle steps would count in the next record's `step_time`.
            logs.update(self.pending["logs"])
            self.pending = {}
        elif step and (not logs or step + 1 == self.learner.settings.steps or is_overdue):
            state = {
                "identity": {name: json.dumps([FORMAT_VERSION, v]) for name, v in self.identity.items()},
                "model_dict": self.learner.state_dict(),
                "training": self.learner.training_state(),
                "logs": dict(logs),
                "records": self.records.read_text(encoding="utf-8"),
            }
            with saving_with_torch(self.path) as scratch:
                torch.save(state, scratch)
            self.saved_at = time.monotonic()

    def delete_when_done(self) -> None:
        """Not before the host has saved the model, which may fail. All that it does next is open `done`."""
        path, done = self.path, os.path.join(self.job.args.output_dir, "done")  # noqa: PTH118 - as it does.

        def hear(event: str, args: tuple[Any, ...]) -> None:
            if event == "open" and args[:2] == (done, "w"):
                path.unlink(missing_ok=True)

        sys.addaudithook(hear)

    def _identity(self) -> dict[str, Any]:
        """Whatever decides the result."""
        args = {name: value for name, value in vars(self.job.args).items() if name not in _WITHOUT_EFFECT}
        feeds = self.job.feeds.domains
        data = [[len(feed.split), fingerprints(*(part.cpu() for part in feed[0])).tolist()] for feed in feeds]
        parts = {"arguments": args, "settings": self.learner.settings.to_plain(), "data": data}
        return json.loads(json.dumps(parts))

    def _read(self) -> dict[str, Any]:
        try:
            saved = read_saved(self.path)
        except InputError:
            saved = {}
        if not saved.keys() >= {"identity", "training", "logs", "records"}:
            note(f"{self.path} is damaged, so the job starts afresh.")
        elif other := [name for name, part in self.identity.items() if _stored(saved, name, part) != part]:
            note(f"{self.path} is from a job with other {' and '.join(other)}, so the job starts afresh.")
        else:
            return saved
        self.path.unlink()
        return {}


def _stored(checkpoint: dict[str, Any], name: str, current: Any) -> Any:
    """A part of its identity, as this release would write it, with any newer setting as it is now."""
    version, part = json.loads(checkpoint["identity"][name])
    if name == "settings" and not can_resume(version, part):
        return None
    return current | migrated_settings(part) if name == "settings" else part
