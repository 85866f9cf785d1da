"""A U-Net that turns a guide image into an object.

It is convolutional throughout and has no normalisation, so its cost is linear in the area, and nothing in it
depends on a batch. The slices share its weights.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle, pixel_unshuffle

# The first layer takes blocks of this many pixels a side as channels, which quarters the cost of all layers.
FOLD = 2
KERNEL = 3
OUTPUTS = 2  # the real-split parts


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    # The layers hold only shapes. Their weights come with each call.
    return nn.Conv2d(inputs, outputs, KERNEL, padding=KERNEL // 2, device="meta")


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_convolution(inputs, outputs), nn.SiLU())


class UNet(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        """`depth` is the number of times that the image is halved."""
        super().__init__()
        level_inputs = [inputs * FOLD**2] + [width] * depth
        self.down = nn.ModuleList(_layer(given, width) + _layer(width, width) for given in level_inputs)
        self.up = nn.ModuleList(_layer(width, width) for _ in range(depth))
        self.last = _convolution(width, OUTPUTS * FOLD**2)

    def forward(self, images: Tensor) -> Tensor:
        """(slices, inputs, y, x) to (slices, 2, y, x)."""
        height, width = images.shape[2:]
        unit = FOLD * 2 ** len(self.up)
        features = pixel_unshuffle(pad(images, (0, -width % unit, 0, -height % unit)), FOLD)
        features = features.contiguous(memory_format=torch.channels_last)
        skipped: list[Tensor] = []
        for level in self.down:
            features = level(avg_pool2d(features, 2) if skipped else features)
            skipped.append(features)
        for level, finer in zip(self.up, reversed(skipped[:-1]), strict=True):
            features = level(finer + interpolate(features, scale_factor=2, mode="bilinear"))
        return pixel_shuffle(self.last(features), FOLD)[..., :height, :width]


class FlatNetwork:
    """A U-Net whose weights are one flat, real tensor, as the all-reduce and the checkpoint want them."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        self._layers = UNet(inputs, width, depth)
        self._shapes = {name: parameter.shape for name, parameter in self._layers.named_parameters()}

    def initial_weights(self, random: np.random.Generator) -> Tensor:
        """By He's rule. The last layer is zero, so the network starts by adding nothing."""
        parts = []
        for name, shape in self._shapes.items():
            if name.endswith("bias") or name.startswith("last"):
                parts.append(np.zeros(shape.numel()))
            else:
                parts.append(random.normal(0, math.sqrt(2 / shape[1:].numel()), shape.numel()))
        return torch.from_numpy(np.concatenate(parts))

    def __call__(self, weights: Tensor, images: Tensor) -> Tensor:
        parts = weights.split([shape.numel() for shape in self._shapes.values()])
        named = {
            name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }
        return functional_call(self._layers, named, images)
