"""Names of backbones and precisions. Kept apart from torch, so that a cache is found without it."""

PRECISIONS = ("float32", "bfloat16")
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
# DomainBed's use of DINOv2: the class tokens of the last four blocks, and the mean of the last one's patches.
HOST_DINOV2 = "domainbed_dinov2"
SHORT_NAMES = {"resnet50": "resnet50.a1_in1k", "dinov2": DINOV2, "facebook/dinov2-small": DINOV2}


def timm_name(name: str) -> str:
    """The one spelling of a backbone's name, as timm knows it."""
    name = name.strip().removeprefix("timm/")
    return SHORT_NAMES.get(name.lower(), name)
