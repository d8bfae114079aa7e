"""What the classifier and the regressor share."""

import copy
import json
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    validate_data,
)

from cgu_domainbed.adaptation.fitting import summary
from cgu_domainbed.data.columns import column_key, locate
from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.data.encoding.subjects import choose_subjects, subject_codes
from cgu_domainbed.data.encoding.wild_cells import WildCells, find_wild_cells, has_a_target, warn_of
from cgu_domainbed.devices import find_device
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.errors import InputError, abridged, suggest
from cgu_domainbed.estimators import answers
from cgu_domainbed.estimators.knowledge import Columns, column_names, plain
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.findings import Findings
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.heads.extrapolation import FAR
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.outputs import MODEL, check_output
from cgu_domainbed.problem import Problem
from cgu_domainbed.settings import DEFAULT_METHOD, SIBLINGS_SETTINGS, AllSettings

VALUES_A_BATCH, MOST_ROWS_A_BATCH = 2**20, 1024
VALUES_AN_OUTPUT = 10  # What a class or a target counts for, since every head gives it for every draw.
IMAGES_TO_CHECK = 16


class OneDomainWarning(UserWarning):
    """`fit` was given a single training domain, so it can find no shortcut."""


class OutOfRangeWarning(UserWarning):
    """Some rows to predict lie over three standard deviations outside the range of the training rows."""


class AdaptationWarning(UserWarning):
    """`adapt` learnt no shortcut's link again, or ignored some of what it was given."""


class Uncertainty(NamedTuple):
    """How unsure the model is of each row (Eq. 21-23 of the CGU-Bayes supplement), as a named tuple.

    Entropies are in nats. That of a quantity is differential: it depends on the unit, and can be negative.

    Attributes:
        total: The entropy of the heads' mixture, and more for an unfamiliar row, of shape (n,).
        aleatoric: The weighted mean of the heads' own entropies, of shape (n,). It reflects noise in `y`.
        epistemic: The difference of the two, of shape (n,). It grows where the heads disagree, and for
            unfamiliar rows.
        weights: Each head's weight in the mixture, of shape (n, heads).
    """

    total: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray
    weights: np.ndarray

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


def find_method(name: str) -> type[Learner]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. {suggest(str(name), METHODS)}")
    return METHODS[name]


def _settings_of(method: type[Learner]) -> set[str]:
    return (method.settings_type.rules().keys() & AllSettings.rules()) - SIBLINGS_SETTINGS.get(
        method.name, set()
    )


@dataclass(kw_only=True, eq=False, repr=False)
class CGUBayesEstimator(BaseEstimator, AllSettings):
    """The arguments and methods that `CGUBayesClassifier` and `CGUBayesRegressor` share. Use one of those.

    Every setting in docs/settings.md is a keyword argument too, such as `n_graphs=15`.

    Args:
        method: `"CGUBayesPlusPlus"`, which is the default, `"CGUBayes"`, `"CMBRL"` or `"CMBRLJoint"`. `fit`
            refuses a change to a setting that the method lacks.
        categorical: The columns of a data frame to take as categories whatever they hold, such as codes.
        causes: Columns that are never cut, by name. An array's go by position, or as `x0`, `x1` and so on.
        shortcuts: Columns that are always cut, named in the same way.
        random_state: A seed. With the same data, device and number of threads it gives the same model.
        device: Where the networks run, such as `"cpu"` or `"cuda:1"`. The default is a GPU if there is one.
        verbose: Whether `fit` shows a progress bar for each stage.

    Attributes:
        learner_: The trained torch module. Its `settings` hold the values that were used.
        domains_: The sorted labels of the training domains.
        encoder_: The `TableEncoder` that turns a data frame into numbers, or None after a fit on an array.
        group_column_: The column that named the rows' subjects, and so is no input, or None.
        n_features_in_: The number of input columns, or of values in an image.
        feature_names_in_: The names of the input columns, after a fit on a data frame.
        metadata_: A dict of plain JSON values that is saved with the model.
    """

    method: str = DEFAULT_METHOD
    categorical: Sequence[str] | None = None
    causes: Columns = None
    shortcuts: Columns = None
    random_state: int | np.random.RandomState | None = None
    device: str | None = None
    verbose: bool = True

    # A splitter's `groups` are usually the domains, so they are not routed here unless the user asks.
    __metadata_request__fit = {"domains": True, "groups": False}  # noqa: RUF012

    def fit(self, X: Any, y: Any, domains: Any = None, groups: Any = None) -> Self:
        """Train on labelled rows from several domains.

        Args:
            X: A pandas, polars or pyarrow frame; a finite array (n, d); or images (n, c, h, w).
            y: Each row's class. For the regressor, quantities of shape (n,) or (n, targets).
            domains: Each row's domain, as labels of any kind. Without them all rows are one domain.
            groups: If a subject such as a patient has several rows, each row's subject, or the name of that
                column. A subject's rows share a fold, and count as one piece of evidence. By default a column
                that plainly names subjects is used, with a warning. False takes all rows as independent.

        Returns:
            This estimator, fitted.

        Raises:
            InputError: A setting or the data cannot be used.

        Warns:
            OneDomainWarning: There is one domain, so no shortcut can be found.
            EmptyBlanketWarning: No latent was found to bear on the target.
            UndecidedWarning: The rows are too few to tell whether there is a shortcut.
            WildCellWarning: Some cells lie far outside their column's bulk. They are believed.
        """
        X, y, domains, groups = map(as_pandas, (X, y, domains, groups))
        learner_type, device = find_method(self.method), find_device(self.device)
        settings = learner_type.settings_type.from_mapping(self._settings_for(learner_type))
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        for learned in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, learned)
        known = [np.ravel(np.array(plain(names), dtype=object)) for names in (self.causes, self.shortcuts)]
        vouched = [name for name in np.concatenate(known) if isinstance(name, str)]
        encoder = TableEncoder(plain(self.categorical) or (), vouched=vouched)
        self.encoder_ = self.group_column_ = None
        if isinstance(X, pd.DataFrame):
            check_consistent_length(X, domains)
            self.group_column_, groups = choose_subjects(X, domains, groups, [*vouched, *encoder.categorical])
            self.encoder_ = encoder.fit(X.loc[:, [str(name) != self.group_column_ for name in X.columns]])
        if encoder.categorical and not self.encoder_:
            raise InputError("`categorical` names columns, so X must be a DataFrame.")
        inputs = self._inputs(X, reset=True)
        likelihood, targets = self._encode_targets(y)
        check_consistent_length(inputs, targets, domains)
        _note_row_order(X=X, y=y, domains=domains, groups=groups)
        subjects = None if groups is None or groups is False else subject_codes(groups, len(targets))
        domain = self._encode_domains(domains, len(targets), learner_type.uses_domains)

        columns = self.encoder_.source_columns if self.encoder_ else getattr(self, "feature_names_in_", ())
        causes, shortcuts = (
            column_names(role, getattr(self, role), tuple(columns), self.encoder_, (y, domains))
            for role in ("causes", "shortcuts")
        )
        problem = Problem(
            tuple(inputs.shape[1:]), likelihood, len(self.domains_), tuple(columns), causes, shortcuts
        )
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        learner = learner_type(problem, settings, seed).to(device)
        _check_normalisation(learner, inputs)
        row_name = partial(locate, X) if self.encoder_ else "row {}".format
        rows = (
            np.arange(len(targets)) if likelihood.discrete else has_a_target(targets, row_name).nonzero()[0]
        )
        if len(rows) < len(targets):
            inputs, targets, domain = inputs[rows], targets[rows], domain[rows]
            subjects = None if subjects is None else subjects[rows]
        learner.findings["wild_cells"] = _wild_cells(learner, inputs, targets, lambda at: row_name(rows[at]))
        warn_of(learner.findings["wild_cells"])
        self.learner_ = learner.fit(inputs, targets, domain, self.verbose, subjects)
        self.metadata_: dict[str, Any] = {}
        return self

    def adapt(self, X: Any, *, class_frequencies: bool = False) -> Self:
        """Weight the graphs by a new domain's unlabelled rows, and learn their cut links again there.

        Each call starts from the model as it was fitted, and leaves this estimator unchanged. See
        docs/adaptation.md.

        Args:
            X: Inputs from one new domain.
            class_frequencies: Whether a classifier also estimates how frequent each class is there.

        Returns:
            A copy that predicts for that domain. Its `findings_["adaptation"]` holds the outcome.

        Warns:
            AdaptationWarning: Nothing was learnt, or `X` has columns that are not inputs.
        """
        check_is_fitted(self)
        if class_frequencies and not self.learner_.likelihood.discrete:
            raise InputError("A regressor has no classes. Leave out `class_frequencies`.")
        X = as_pandas(X)
        if hasattr(self, "feature_names_in_") and isinstance(X, pd.DataFrame):
            self._note_other_columns(X)
        batches = self._batches(self._inputs(X, reset=False), padded=False)
        adaptation = self.learner_.adaptation_to(batches, class_frequencies)
        if adaptation.findings["outcome"] != "adapted":
            warnings.warn(summary(adaptation.findings), AdaptationWarning, stacklevel=2)
        adapted = copy.deepcopy(self)
        adapted.learner_.use(adaptation)
        adapted.metadata_.pop("adapted_on", None)  # What `cgu adapt` recorded of an earlier adaptation.
        return adapted

    @property
    def findings_(self) -> Findings:
        """A dict of the judge's outcome, its ranked suspects and more. See docs/estimators.md#findings."""
        return self.learner_.findings

    @property
    def latent_names_(self) -> list[str]:
        """The list of the latents' names: a column's feature, `mix 1` for a mix, or `z0` if it is learnt."""
        return self._structure().names

    @property
    def graphs_(self) -> list[pd.DataFrame]:
        """One boolean DataFrame for each head, true where the sampler drew an edge from row to column.

        The nodes are the latents, then `target` (or `target 0`, `target 1` and so on), then `domain`. A model
        from `cgu fit` has your columns' names for the target and the domain.
        """
        return self._structure().graphs(self.metadata_.get("data") or {})

    @property
    def blankets_(self) -> pd.DataFrame:
        """A boolean DataFrame (heads, latents) of what each head predicts from.

        These are the heads on the graphs. On a table the last few are rivals, which each lack a strong link
        or doubt the cut. Declared `causes` are added to each graph's own blanket.
        """
        structure = self._structure()
        return structure.by_head(structure.blankets)

    @property
    def cuts_(self) -> pd.DataFrame:
        """A boolean DataFrame (heads, latents) of what each head must not predict from."""
        structure = self._structure()
        return structure.by_head(structure.cuts)

    @property
    def cut_columns_(self) -> list[str]:
        """The list of input columns that at least half of the heads are cut off from entirely.

        It includes the declared `shortcuts`. Cutting a mix of columns or a learnt latent adds none.
        """
        return self._structure().cut_columns()

    # Named `transform`, this would make the estimator a transformer to scikit-learn.
    def latents(self, X: Any) -> pd.DataFrame:
        """Encode rows as the aligned latents that the heads choose from.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            A DataFrame with a column for each of `latent_names_`, standardised on the training rows. It has
            the index of `X` if that is a pandas frame. A latent that is not in use is zero.
        """
        structure, inputs = self._structure(), self._inputs(X, reset=False)
        values = np.concatenate([structure.encode(x) for x in self._batches(inputs)])[: len(inputs)]
        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, structure.names)

    def uncertainty(self, X: Any) -> Uncertainty:
        """Measure how unsure the model is of each row.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            An `Uncertainty`, whose arrays have one row for each row of `X`.
        """
        prediction = self._predicted(X)
        return Uncertainty(*(getattr(prediction, name).numpy() for name in Uncertainty._fields))

    def unfamiliar(self, X: Any) -> pd.DataFrame:
        """Find the rows that are unlike the training rows.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            A DataFrame with a row for each row of `X`. Its `score` is the worst latent's distance as a
            multiple of its limit, `flagged` says whether that is over 1, and `columns` is a tuple of the
            columns at fault, the worst first. The tuple is empty for images and other learnt latents.

        Raises:
            InputError: The method is `CMBRLJoint`, or the model's file does not describe its rows.
        """
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", OutOfRangeWarning)  # The answer says so.
            prediction = self._predicted(X)
        table = answers.unfamiliar(self.learner_, prediction)
        return table.set_index(X.index) if isinstance(X, pd.DataFrame) else table

    def prediction(self, X: Any, quickly: bool = False) -> Prediction:
        """Compute the prediction and all its uncertainties in a single pass.

        Args:
            X: Inputs like those of `fit`.
            quickly: Whether to save time by leaving `head_epistemic` at zero, unless the weights need it.

        Returns:
            A `Prediction`, whose tensors lie on the CPU.
        """
        return self._predicted(X, quickly)

    def _predicted(self, X: Any, quickly: bool = True) -> Prediction:
        check_is_fitted(self)
        inputs = self._inputs(X, reset=False)
        parts, outside = [], []
        for x in self._batches(inputs):
            parts.append(self.learner_.predict(x, torch.float64, quickly))
            if (parts[-1].excess > FAR).any():
                outside += answers.columns_outside(self.learner_, x)
        columns = (torch.cat([getattr(p, entry.name).cpu() for p in parts]) for entry in fields(Prediction))
        prediction = Prediction(*(column[: len(inputs)] for column in columns))
        _warn_if_far(prediction.excess, list(dict.fromkeys(outside)))
        return prediction

    def save(self, path: str | Path) -> None:
        """Write the fitted model to one file that `load` opens. It holds tensors and JSON, and no code.

        Args:
            path: The file to write, such as `model.cgu`. It may replace only a saved model.

        Raises:
            InputError: Another kind of file is at `path`, or a member is a scikit-learn estimator.
        """
        check_is_fitted(self)
        if isinstance(vars(self.learner_.settings).get("members"), tuple):
            raise InputError(
                "This file holds no code, and so no scikit-learn member. Store the model with joblib.dump."
            )
        check_output(path := Path(path).expanduser(), MODEL)
        description = {
            "random_state": int(self.random_state)
            if isinstance(self.random_state, int | np.integer)
            else None,
            "targets": self._describe_targets(),
            "domains": self.domains_.tolist(),
            "columns": list(getattr(self, "feature_names_in_", [])),
            "encoder": self.encoder_ and self.encoder_.to_dict(),
            "group_column": self.group_column_,
            "causes": plain(self.causes),
            "shortcuts": plain(self.shortcuts),
            "metadata": self.metadata_,
        }
        state = {f"learner.{name}": value.cpu() for name, value in self.learner_.state_dict().items()}
        with saving_with_torch(path) as scratch, scratch.open("wb") as file:
            # Given a name, torch would write it into the archive, and equal models would differ.
            torch.save({"model_dict": state, "estimator": json.dumps(description, default=str)}, file)

    @classmethod
    def from_learner(cls, learner: Learner, description: dict[str, Any]) -> Self:
        """Wrap a trained learner as an estimator.

        Args:
            learner: Such as the `learner` of one of our DomainBed algorithms.
            description: What `save` records of the labels and columns, or any part of it. With `{}`, classes
                and domains are numbered from 0.

        Returns:
            A fitted estimator, which shares the learner.
        """
        given = learner.settings.to_dict() | learner.as_given
        shared = {name: value for name, value in given.items() if name in _settings_of(type(learner))}
        for role in ("causes", "shortcuts"):
            shared[role] = description.get(role, list(getattr(learner.problem, role)) or None)
        model = cls(method=learner.name, random_state=description.get("random_state"), **shared)
        model.learner_, model.metadata_ = learner, description.get("metadata", {})
        model.domains_ = np.array(description.get("domains", range(learner.problem.n_domains)))
        model.encoder_ = (
            TableEncoder.from_dict(description["encoder"]) if description.get("encoder") else None
        )
        model.group_column_ = description.get("group_column")
        model.categorical = (model.encoder_ and model.encoder_.categorical) or None
        model._set_width(learner.problem.input_shape, description.get("columns"))
        model._restore_targets(description.get("targets", {}))
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")

    def _structure(self) -> Structure:
        check_is_fitted(self)
        return Structure(self.learner_, self.encoder_.feature_names if self.encoder_ else (), reserves=True)

    def _batches(self, inputs: Any, padded: bool = True) -> Iterator[torch.Tensor]:
        """The last batch may be `padded` with repeated rows."""
        padded &= len(inputs.shape) == 2
        values = math.prod(inputs.shape[1:]) + VALUES_AN_OUTPUT * self.learner_.likelihood.n_parameters
        size = min(max(VALUES_A_BATCH // values, 8), MOST_ROWS_A_BATCH)
        for start in range(0, len(inputs), size):
            rows = np.arange(start, min(start + size, len(inputs)))
            # Rounding depends on a batch's size. Padding keeps it fixed, but for images would cost too much.
            x = torch.as_tensor(np.array(inputs[np.resize(rows, size) if padded else rows]))
            yield x.to(self.learner_.device)

    def _note_other_columns(self, X: pd.DataFrame) -> None:
        fitted = set(map(column_key, self.feature_names_in_))
        if others := [repr(name) for name in X.columns if column_key(str(name)) not in fitted]:
            message = f"Adapting uses no labels, and ignores what is not an input: {abridged(others)}."
            warnings.warn(message, AdaptationWarning, stacklevel=3)

    def _settings_for(self, learner_type: type[Learner]) -> dict[str, Any]:
        """The settings that were changed; the method refuses any that it does not have."""
        defaults = AllSettings().to_dict()
        checked = AllSettings.from_mapping(self.to_dict()).to_dict()
        changed = {name: value for name, value in checked.items() if value != defaults[name]}
        for name in changed:
            if name not in _settings_of(learner_type):
                raise InputError(f"{learner_type.name} has no setting {name!r}. Leave it at its default.")
        return changed

    def _inputs(self, X: Any, reset: bool) -> Any:
        """Something with a `shape`, whose rows an array of indices selects."""
        X = as_pandas(X)
        if self.encoder_ is not None:
            inputs = self.encoder_.transform(X if isinstance(X, pd.DataFrame) else self._as_frame(X))
        elif len(getattr(X, "shape", ())) == 4:
            # Images may lie on disk, so they are checked a batch at a time.
            inputs = X
            if isinstance(X, torch.Tensor):  # numpy has no bfloat16.
                inputs = (X.float() if X.dtype == torch.bfloat16 else X).detach().cpu().numpy()
            if not len(inputs):
                raise InputError("X holds no images.")
        elif len(getattr(X, "shape", ())) == 3:
            raise InputError(
                f"X has shape {tuple(X.shape)}, but images need a channel axis. Pass X[:, None]."
            )
        else:
            return validate_data(
                self, X, reset=reset, dtype=[np.float64, np.float32], ensure_min_samples=2 if reset else 1
            )
        if reset:
            self._set_width(inputs.shape[1:], [str(name) for name in X.columns] if self.encoder_ else None)
        return inputs

    def _set_width(self, input_shape: tuple[int, ...], columns: list[str] | None) -> None:
        self.n_features_in_ = len(columns) if columns else math.prod(input_shape)
        if columns:
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _as_frame(self, X: Any) -> pd.DataFrame:
        if np.ndim(X) != 2 or np.shape(X)[1] != self.n_features_in_:
            raise InputError(f"X has shape {np.shape(X)}, but the model takes {self.n_features_in_} columns.")
        return pd.DataFrame(X, columns=self.feature_names_in_).infer_objects()

    def _encode_domains(self, domains: Any, n_rows: int, are_used: bool) -> np.ndarray:
        domains = np.zeros(n_rows, int) if domains is None else np.asarray(domains)
        if domains.size != n_rows:
            raise InputError(f"domains has shape {domains.shape}, but must hold one label a row.")
        codes, self.domains_ = pd.factorize(domains.ravel(), sort=True)
        if (codes < 0).any():
            raise InputError(
                f"The domain of row {codes.argmin()} is missing. Give it one, or leave the row out."
            )
        if len(self.domains_) == 1 and are_used:
            message = (
                "All rows are treated as one domain. A shortcut shows only as a difference between domains, "
                "so none will be found or cut. Pass fit(X, y, domains=...) with two or more."
            )
            warnings.warn(message, OneDomainWarning, stacklevel=3)
        return codes.astype(np.int64)

    def _encode_targets(self, y: Any) -> tuple[Likelihood, np.ndarray]:
        raise NotImplementedError

    def _describe_targets(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_targets(self, description: dict[str, Any]) -> None:
        raise NotImplementedError


def _note_row_order(**parts: Any) -> None:
    """Rows are never aligned by index: that would undo the shuffle of a permutation test."""
    indices = {name: part.index for name, part in parts.items() if isinstance(part, pd.DataFrame | pd.Series)}
    for (first, ours), (other, theirs) in combinations(indices.items(), 2):
        if not ours.equals(theirs) and ours.is_unique and set(ours) == set(theirs):
            warnings.warn(
                f"{other} has the index of {first} in another order, and rows are paired by position. "
                f"To pair them by index, pass {other}.loc[{first}.index].",
                stacklevel=3,
            )
            return


def _wild_cells(learner: Learner, x: Any, y: np.ndarray, locate: Callable[[int], str]) -> list[WildCells]:
    """Among the inputs, if they are read as columns, and among the targets, if they are quantities."""
    has_columns, size = learner.settings.encoder == "columns", learner.likelihood.size
    found = list(find_wild_cells(x, learner.problem.columns, locate)) if has_columns else []
    if not learner.likelihood.discrete:
        found += find_wild_cells(y, [f"target {k}" for k in range(size)] if size > 1 else ["target"], locate)
    return found


def _check_normalisation(learner: Learner, images: Any) -> None:
    """Only uint8 pixels have a known range. Once normalised, dark pixels are negative."""
    trunk = next(module for module in learner.modules() if isinstance(module, Encoder))
    if not trunk.is_pretrained:
        return
    some = np.asarray(images[np.unique(np.linspace(0, len(images) - 1, IMAGES_TO_CHECK).astype(int))])
    if some.shape[1] not in (1, 3):
        if some.dtype == np.uint8:
            raise InputError(
                f"A backbone normalises grey and RGB pixels, and these images have {some.shape[1]} channels. "
                "Normalise them yourself, and pass floats."
            )
        return
    black, white = trunk.as_floats(
        torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 3, 1, 1)
    )
    is_bright = 1 < some.max() <= white.max() + 0.01
    if some.dtype != np.uint8 and some.min() >= 0 > black.max() and not is_bright:
        raise InputError(
            f"The images are {some.dtype} from {some.min():g} to {some.max():g}, so they are not "
            f"normalised for {learner.settings.backbone}. Pass uint8 pixels, and they are normalised for you."
        )


def _warn_if_far(excess: torch.Tensor, columns: list[str]) -> None:
    if count := int((excess > FAR).sum()):
        names = abridged(map(repr, columns), 8)
        warnings.warn(
            f"{count:,} of {len(excess):,} rows lie over {FAR:g} standard deviations outside the training "
            f"range{f' of {names}' if names else ''}. They are believed, so their predictions are "
            "extrapolations, with more uncertainty. Check their units, and any marks for missing cells.",
            OutOfRangeWarning,
            stacklevel=4,
        )
