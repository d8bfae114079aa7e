"""The methods' settings. DomainBed's hparams, the estimators' arguments and the docs follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cgu_domainbed.backbone_names import PRECISIONS
from cgu_domainbed.declaration import SettingGroup, setting

Choice = str | Callable[..., Any]  # A name, or the user's own module or function.

# What suits photos better than the defaults: through a frozen backbone, and with one that is fine-tuned.
FROZEN_SETTINGS: dict[str, Any] = {
    "encoder": "mlp",  # No single feature of a backbone is a cause or a shortcut.
    "steps": 801,
    "batch_size": 32,
    "lr": 1e-3,
    "collection_share": 0.5,
    "n_latents": 50,
    "kl_weight": 0.5,
    "feature_dropout": 0.2,
}
FINETUNE_SETTINGS = {
    "encoder": "backbone",
    "batch_size": 32,
    "collection_share": 0.1,
    "n_latents": 50,
    "kl_weight": 0.5,
}
# Datasets and random draws move these. Under the paper's recipe only the user may.
PAPER_VALUES = {"supervision": 0.0, "feature_dropout": 0.0, "kl_weight": 1.0}
PACS_SETTINGS = {"mixture_size": 3}  # The joint CMBRL's paper sets J = 3 there.
_OF_MEMBERS = {"members", "member_noise", "restyle"}
_OF_GRAPHS = {"n_graphs", "sampler", "sampler_effort", "graph_rows", "weighting", "alpha", "scale_alpha"}
# They act only after the first stage, so that a row can change them and keep the first stage of another.
LATER_SETTINGS = _OF_GRAPHS | {"significance", "members", "member_noise", "refine_heads", "blend", "n_draws"}
LATER_SETTINGS |= {"head", "head_width", "head_steps"}
# By method, the settings of its group that only the others read.
SIBLINGS_SETTINGS: dict[str, set[str]] = {
    "CGUBayes": {"significance", *_OF_MEMBERS},
    "CGUBayesPlusPlus": {"significance"},
    "CMBRL": _OF_GRAPHS | _OF_MEMBERS,
    "CMBRLJoint": set(),
}
DEFAULT_METHOD = "CGUBayesPlusPlus"  # Of the estimators and the commands, which want the best predictions.
GROUPS = ("parents", "children", "spouses")


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSettings(SettingGroup):
    """What every method needs."""

    steps: int = setting(3001, "Training steps, for all stages together.", bounds=(3, 10**8))
    batch_size: int = setting(64, "Rows a domain in each step.", bounds=(1, 2**16), search=(48, 96))
    lr: float = setting(2e-3, "Adam's learning rate for the encoder.", bounds=(1e-8, 1), search=(1e-3, 3e-3))
    weight_decay: float = setting(
        0.0, "An L2 penalty on the encoder, which Adam applies as in DomainBed.", bounds=(0, 10)
    )
    encoder: Choice = setting(  # noqa: RUF009
        "auto",
        "`auto` takes `conv` for images over 32 pixels a side. In a staged method's robust recipe it takes "
        "`small_conv` for smaller ones and `columns` for tables of up to 2,048 features, and else `mlp`. "
        "`mnist_cnn` is DomainBed's network for digits, and `backbone` fine-tunes a pretrained one.",
        choices=("auto", "columns", "mlp", "small_conv", "conv", "mnist_cnn", "backbone"),
        custom="an `nn.Module`",
    )
    encoder_width: int = setting(256, "Hidden units in the encoder and the decoder.", bounds=(2, 8192))
    backbone: str = setting("resnet50", "`resnet50`, `dinov2` or any timm name.")
    backbone_weights: str = setting("", "A local weights file for the backbone.")
    backbone_lr: float = setting(5e-5, "Adam's learning rate for the backbone.", bounds=(0, 1))
    freeze_bn: bool = setting(True, "The backbone's batch norm keeps its pretrained statistics.")
    precision: str = setting(
        "float32",
        "Of the backbone's arithmetic. `auto` is bfloat16 on a device that is built for it.",
        choices=(*PRECISIONS, "auto"),
    )
    class_balanced: bool = setting(False, "Train and predict as if all classes were equally frequent.")


@dataclass(kw_only=True, eq=False, repr=False)
class CausalSettings(BaseSettings):
    """What the papers' methods share."""

    recipe: str = setting(
        "robust", "`paper` runs the method as published, without our departures.", choices=("robust", "paper")
    )
    head_width: int = setting(128, "Hidden units in each head.", bounds=(2, 4096), search=(96, 160))
    head_loss: str = setting(
        "squared",
        "For quantities: `squared` fits the heads' means by squared error, and `likelihood` by the Gaussian "
        "likelihood, which lets a head give up on hard rows.",
        paper="likelihood",
        choices=("squared", "likelihood"),
    )


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(CausalSettings):
    """The `SettingGroup` of `CGUBayes`, `CGUBayesPlusPlus` and `CMBRL`. docs/settings.md lists its fields."""

    collection_share: float = setting(
        0.35,
        "Share of the steps in which the encoder has no labels. Then the rows are collected and judged.",
        bounds=(0.01, 0.6),
    )

    n_latents: int = setting(
        48,
        "Latents of a neural encoder, for the shortcuts and for all else.",
        paper=32,
        bounds=(1, 256),
        search=(36, 60),
    )
    prior: str = setting(
        "nonfactorised", "The prior p(z | y, u).", choices=("nonfactorised", "factorised", "standard")
    )
    kl_weight: float = setting(
        0.1, "Weight of the ELBO's KL term.", paper=1.0, bounds=(1e-4, 100), search=(0.06, 0.16)
    )
    supervision: float = setting(
        1.0,
        "Weight of a term that makes learnt latents predict y, behind the cut.",
        paper=0.0,
        bounds=(0, 1000),
    )
    feature_dropout: float = setting(0.0, "Dropout on the encoder's full features.", bounds=(0, 0.95))
    repeat_dropout: float = setting(
        0.4,
        "Dropout on a classifier's inputs, unless its encoder is pretrained, phased in over twenty passes.",
        paper=0.0,
        bounds=(0, 0.95),
    )
    jitter: float = setting(
        0.08,
        "How far a classifier's images are moved, turned and stretched, unless its encoder is pretrained.",
        paper=0.0,
        bounds=(0, 1),
    )
    reconstruct: str = setting(
        "features",
        "What the decoder of a `backbone` encoder gives back: its frozen features, or the pixels.",
        paper="pixels",
        choices=("features", "pixels"),
    )
    frozen_steps: int = setting(
        500,
        "Quick steps of the new layers on those features, before the judge and again after it.",
        bounds=(0, 10**6),
    )
    average_weights: bool = setting(
        True, "Predict with a moving average of a fine-tuned backbone's weights.", paper=False
    )

    align: bool = setting(True, "Give each shifting direction a latent of its own.", paper=False)
    cut: str = setting(
        "evidence",
        "`evidence` cuts the links that shift far more than the rest; "
        "`domain_children` leaves the children of U out of each blanket.",
        paper="none",
        choices=("evidence", "domain_children", "none"),
    )
    sampler: Choice = setting(  # noqa: RUF009
        "mc3",
        "The graph sampler.",
        paper="dag_gflownet",
        choices=("exact", "mc3", "dag_gflownet", "dibs", "bcd_nets", "bayesdag"),
        custom="a function",
    )
    sampler_effort: float = setting(
        1.0, "Scales the sampler's iterations: its `effort`.", bounds=(0.001, 1000)
    )
    graph_rows: int = setting(
        4000,
        "The most rows that score the graphs. On many more, any slight dependence becomes a certain edge.",
        paper=60_000,
        bounds=(10, 60_000),
    )
    n_graphs: int = setting(10, "Graphs drawn, and so heads trained: the paper's L.", bounds=(1, 100))
    significance: float = setting(0.01, "Level of CMBRL's independence tests.", bounds=(1e-12, 0.5))
    refine_heads: bool = setting(
        True,
        "Give heads a linear path, calibrate them, and make them less sure of unfamiliar rows.",
        paper=False,
    )
    blend: bool = setting(
        True, "Blend each head's network with a linear model and, on columns, boosted trees.", paper=False
    )

    head: Choice = setting(  # noqa: RUF009
        "network",
        "What predicts from each blanket.",
        choices=("network",),
        custom="a function that makes a module",
    )
    head_steps: int = setting(2000, "The most steps that the heads train for.", bounds=(1, 10**7))
    n_draws: int = setting(8, "Encoder samples for each uncertainty: the paper's S.", bounds=(2, 1024))
    weighting: Choice = setting(  # noqa: RUF009
        "uniform",
        "A graph's weight for a row: the same for all, exp(−α·U_e), or 1/U_e.",
        paper="exponential",
        choices=("uniform", "exponential", "inverse"),
        custom="a function",
    )
    alpha: float = setting(
        1.0, "How steeply the `exponential` weights fall.", bounds=(0, 1e6), search=(0.5, 2)
    )
    scale_alpha: bool = setting(
        True, "Measure U_e relative to each head's mean on the training rows.", paper=False
    )
    members: str | Sequence[Any] = setting(
        "graphs,erm,linear",
        "The members of CGU-Bayes++.",
        kind=list,
        choices=("graphs", "erm", "linear"),
        custom="scikit-learn estimators",
    )
    member_noise: float = setting(
        1.0,
        "Noise on the features of its `linear` member, in standard deviations. `erm` gets a third of it.",
        bounds=(0.001, 10),
    )
    restyle: float = setting(
        0.3,
        "Share of a classifier's pictures that each intervention on style changes, as its backbone trains.",
        paper=0.0,
        bounds=(0, 1),
    )


@dataclass(kw_only=True, eq=False, repr=False)
class JointSettings(CausalSettings):
    """The jointly trained CMBRL."""

    group_size: int = setting(6, "Latents in each of z_p, z_c and z_s.", bounds=(1, 256), search=(5, 10))
    n_spurious: int = setting(4, "Latents in z_o.", bounds=(1, 256))
    mixture_size: int = setting(2, "Components of the prior of z_o: the paper's J.", bounds=(1, 100))
    constraint_weight: float = setting(1.0, "λ₁, the weight of Eq. 4.", bounds=(0, 1e6), search=(0.5, 2))
    label_weight: float = setting(20.0, "Weight of log p(y | z_cmb).", paper=1.0, bounds=(1e-6, 1e6))
    decoder: str = setting(
        "gated",
        "`gated` lets z_o only shift and scale each input value; `mlp` treats all latents alike.",
        paper="mlp",
        choices=("gated", "mlp"),
    )
    warm_up: float = setting(
        0.15, "Share of the steps in which z_o alone reconstructs.", paper=0.0, bounds=(0, 0.5)
    )
    swap_weight: float = setting(
        20.0, "Weight of the label's loss on rows decoded with another row's z_o.", paper=0.0, bounds=(0, 1e6)
    )
    input_noise: float = setting(
        1.0, "Noise on the trunk's input in training, in standard deviations.", paper=0.0, bounds=(0, 10)
    )
    groups: str = setting(",".join(GROUPS), "The groups to predict from.", kind=list, choices=GROUPS)
    inference: str = setting(
        "decoder",
        "`decoder` searches for the latents that decode to the input (Eq. 6); `encoder` is faster.",
        choices=("decoder", "encoder"),
    )
    inference_steps: int = setting(10, "Steps of that search.", bounds=(1, 10**5))
    blanket_penalty: float = setting(0.01, "λ₂ of Eq. 6, on ‖z_cmb‖².", bounds=(0, 1e6))
    spurious_penalty: float = setting(0.01, "λ₃ of Eq. 6, on ‖z_o‖².", bounds=(0, 1e6))


@dataclass(kw_only=True, eq=False, repr=False)
class AllSettings(JointSettings, Settings):
    """The `SettingGroup` of all four methods together. The estimators inherit their settings from it."""


def migrated_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Those of a model, checkpoint or record. Format 5's `fit` weights were equal on ordinary rows."""
    return stored | ({"weighting": "uniform"} if stored.get("weighting") == "fit" else {})
