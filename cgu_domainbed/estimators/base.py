"""What the classifier and the regressor share."""

import copy
import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from cgu_domainbed.adaptation.fitting import summary
from cgu_domainbed.data.columns import column_key, locate
from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.data.encoding.subjects import choose_subjects, subject_codes
from cgu_domainbed.data.encoding.wild_cells import has_a_target, warn_of
from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.estimators import answers, checks
from cgu_domainbed.estimators.answers import OutOfRangeWarning
from cgu_domainbed.estimators.arguments import (
    Columns,
    column_names,
    find_method,
    plain,
    settings_for,
    settings_of,
)
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.findings import Findings
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.outputs import MODEL, check_output
from cgu_domainbed.problem import Problem
from cgu_domainbed.settings import DEFAULT_METHOD, AllSettings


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
        settings = settings_for(learner_type, self.to_dict())
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        for learned in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, learned)
        is_frame = isinstance(X, pd.DataFrame)
        known = {role: column_names(role, getattr(self, role), is_frame) for role in ("causes", "shortcuts")}
        groups = self._fit_encoder(X, domains, groups, known)
        inputs = self._inputs(X, reset=True)
        check_consistent_length(inputs, domains)
        domain, self.domains_ = checks.domain_codes(domains, len(inputs), learner_type.uses_domains)
        likelihood, targets = self._encode_targets(y, self.domains_[domain])
        checks.note_row_order(X=X, y=y, domains=domains, groups=groups)
        subjects = None if groups is None or groups is False else subject_codes(groups, len(targets))

        columns = tuple(self.encoder_.source_columns) if self.encoder_ else ()
        problem = Problem(tuple(inputs.shape[1:]), likelihood, len(self.domains_), columns, **known)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        learner = learner_type(problem, settings, seed).to(device)
        checks.check_normalisation(learner, inputs)
        row_name, rows = partial(locate, X) if is_frame else "row {}".format, np.arange(len(targets))
        if not likelihood.discrete and len(rows := rows[has_a_target(targets, row_name)]) < len(targets):
            inputs, targets, domain = inputs[rows], targets[rows], domain[rows]
            subjects = None if subjects is None else subjects[rows]
        warn_of(wild_cells := checks.wild_cells(learner, inputs, targets, lambda at: row_name(rows[at])))
        learner.findings["wild_cells"] = wild_cells
        self.learner_ = learner.fit(inputs, targets, domain, self.verbose, subjects)
        self.metadata_: dict[str, Any] = {}
        return self

    def adapt(self, X: Any, *, class_frequencies: bool = False) -> Self:
        """Weight the graphs by a new domain's unlabelled rows, and learn their cut links again there.

        Each call starts from the model as it was fitted, and leaves this estimator unchanged. See
        docs/method.md#adaptation.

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
        if self.encoder_ and isinstance(X := as_pandas(X), pd.DataFrame):
            fitted = set(map(column_key, self.feature_names_in_))
            if others := [repr(name) for name in X.columns if column_key(str(name)) not in fitted]:
                message = f"Adapting uses no labels, and ignores what is not an input: {abridged(others)}."
                warnings.warn(message, AdaptationWarning, stacklevel=2)
        batches = answers.batches(self.learner_, self._inputs(X), padded=False)
        adaptation = self.learner_.adaptation_to(batches, class_frequencies)
        if adaptation.findings["outcome"] != "adapted":
            warnings.warn(summary(adaptation.findings), AdaptationWarning, stacklevel=2)
        # The copy's weights share their memory with ours, as a backbone's are large and never change again.
        shared = {id(each): torch.nn.Parameter(each.data) for each in self.learner_.parameters()}
        adapted = copy.deepcopy(self, shared)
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
        structure, inputs = self._structure(), self._inputs(X)
        parts = [structure.encode(x) for x in answers.batches(self.learner_, inputs)]
        values = np.concatenate(parts)[: len(inputs)]
        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, structure.names)

    def uncertainty(self, X: Any) -> Uncertainty:
        """Measure how unsure the model is of each row.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            An `Uncertainty`, whose arrays have one row for each row of `X`.
        """
        prediction = self.prediction(X, quickly=True)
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
        with warnings.catch_warnings(action="ignore", category=OutOfRangeWarning):  # The answer says so.
            prediction = self.prediction(X, quickly=True)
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
        check_is_fitted(self)
        return answers.predict(self.learner_, self._inputs(X), quickly)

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
        seed = plain(self.random_state)
        description = {
            "random_state": seed if isinstance(seed, int) else None,
            "targets": self._targets,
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
        shared = {name: value for name, value in given.items() if name in settings_of(type(learner))}
        for role in ("causes", "shortcuts"):
            shared[role] = description.get(role, list(getattr(learner.problem, role)) or None)
        model = cls(method=learner.name, random_state=description.get("random_state"), **shared)
        model.learner_, model.metadata_ = learner, description.get("metadata", {})
        model.domains_ = np.array(description.get("domains", range(learner.problem.n_domains)))
        model.encoder_ = TableEncoder.from_dict(saved) if (saved := description.get("encoder")) else None
        model.group_column_, model._targets = description.get("group_column"), description.get("targets", {})
        model.categorical = (model.encoder_ and model.encoder_.categorical) or None
        model._set_width(learner.problem.input_shape, description.get("columns"))
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")

    def _structure(self) -> Structure:
        check_is_fitted(self)
        return Structure(self.learner_, self.encoder_.feature_names if self.encoder_ else (), reserves=True)

    def _fit_encoder(self, X: Any, domains: Any, groups: Any, known: dict[str, tuple[str, ...]]) -> Any:
        """Gives the `groups`, which for a frame may come from one of its columns."""
        encoder = TableEncoder(plain(self.categorical) or (), vouched=known["causes"] + known["shortcuts"])
        self.encoder_ = self.group_column_ = None
        if isinstance(X, pd.DataFrame):
            check_consistent_length(X, domains)
            vouched = [*encoder.vouched, *encoder.categorical]
            self.group_column_, groups = choose_subjects(X, domains, groups, vouched)
            self.encoder_ = encoder.fit(X.loc[:, [str(name) != self.group_column_ for name in X.columns]])
            for role, names in known.items():
                encoder.refuse_left_out(role, names)
        elif encoder.categorical:
            raise InputError("`categorical` names columns, so X must be a DataFrame.")
        return groups

    def _inputs(self, X: Any, reset: bool = False) -> Any:
        """Something with a `shape`, whose rows an array of indices selects."""
        X, columns = as_pandas(X), None
        if self.encoder_:
            if not isinstance(X, pd.DataFrame):
                if (shape := np.shape(X))[1:] != (width := self.n_features_in_,):
                    raise InputError(f"X has shape {shape}, but the model takes {width} columns.")
                X = pd.DataFrame(X, columns=self.feature_names_in_).infer_objects()
            X, columns = self.encoder_.transform(X), [str(name) for name in X.columns]
        elif (n_axes := len(getattr(X, "shape", ()))) == 3:
            raise InputError(f"X has shape {tuple(X.shape)}, but images need a channel axis: X[:, None].")
        elif n_axes != 4:
            floats = [np.float64, np.float32]
            return validate_data(self, X, reset=reset, dtype=floats, ensure_min_samples=2 if reset else 1)
        elif isinstance(X, torch.Tensor):  # numpy has no bfloat16.
            X = (X.float() if X.dtype == torch.bfloat16 else X).numpy(force=True)
        if not len(X):  # Images may lie on disk, so their values are checked a batch at a time.
            raise InputError(f"X holds no {'rows' if self.encoder_ else 'images'}.")
        if reset:
            self._set_width(X.shape[1:], columns)
        return X

    def _set_width(self, input_shape: tuple[int, ...], columns: list[str] | None) -> None:
        self.n_features_in_ = len(columns) if columns else math.prod(input_shape)
        if columns:
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _encode_targets(self, y: Any, domains: np.ndarray) -> tuple[Likelihood, np.ndarray]:
        """It also describes them in `_targets`, as plain values that a file can hold."""
        raise NotImplementedError
