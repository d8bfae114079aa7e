"""Running a frozen backbone over image files."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.data import DataLoader

from cgu_domainbed.data.photos.images import read_images
from cgu_domainbed.devices import Device, find_device
from cgu_domainbed.encoders.backbones import IMAGE_SIZE, Backbone
from cgu_domainbed.errors import InputError


class Extractor:
    """A backbone ready for inference, by default on a GPU if there is one. It takes the backbone over."""

    def __init__(self, backbone: Backbone, precision: str = "float32", device: Device = None) -> None:
        self.is_halved = precision == "bfloat16"
        self.device = find_device(device)
        # On a CPU, small batches keep the activations in cache.
        self.batch_size = 64 if self.device.type == "cuda" else max(8, torch.get_num_threads())
        # A CPU spends nearly all its time in the backbone, whereas a GPU would wait for the decoding.
        self.workers = min(8, torch.get_num_threads()) if self.device.type == "cuda" else 0
        self.backbone = backbone.eval().requires_grad_(False)
        _fold_batch_norm(backbone)
        backbone.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def batches(self, paths: Sequence[Path], allow_truncated: bool = False) -> Iterator[NDArray[np.float32]]:
        """Features of consecutive batches of files."""
        files: Any = paths
        read = partial(_read, allow_truncated=allow_truncated)
        workers = min(self.workers, len(paths) // self.batch_size)
        for pixels in DataLoader(files, self.batch_size, num_workers=workers, collate_fn=read):
            if isinstance(pixels, InputError):
                raise pixels
            yield self.features(pixels)

    @torch.inference_mode()
    def features(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Features of one batch of pixels (n, channels, 224, 224)."""
        images = self.backbone.normalise(torch.from_numpy(pixels).to(self.device))
        return self.forward(images.contiguous(memory_format=torch.channels_last)).cpu().numpy()

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_halved):
            return self.backbone(images).float()


def _read(paths: list[Path], allow_truncated: bool) -> NDArray[np.uint8] | InputError:
    """An error is returned, since the loader would bury a worker's message in a traceback."""
    try:
        return read_images(paths, IMAGE_SIZE, allow_truncated=allow_truncated)
    except InputError as error:
        return error


def _fold_batch_norm(model: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, in ResNets, whose wiring is known."""
    for block in list(model.modules()):
        if type(block) in (ResNet, BasicBlock, Bottleneck):
            pairs = [(f"conv{index}", f"bn{index}") for index in (1, 2, 3)]
        elif type(block) is nn.Sequential:
            pairs = [(str(index), str(index + 1)) for index in range(len(block))]
        else:
            continue
        for first, second in pairs:
            conv, norm = getattr(block, first, None), getattr(block, second, None)
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, first, fuse_conv_bn_eval(conv, norm))
                setattr(block, second, nn.Identity())
