"""A stage's augmentation: its settings, and the order in which they act."""

from typing import Annotated, Literal

import torch
from torch import Tensor

from raysweep.data import augment, colour
from raysweep.data.draws import Draws
from raysweep.data.policies import apply_policy
from raysweep.settings import Count, NonNegative, Rule, Settings

Area = Annotated[float, Rule(lambda area: 0 < area <= 1, "above 0 and at most 1")]
Chance = Annotated[float, Rule(lambda chance: 0 <= chance <= 1, "from 0 to 1")]
Hue = Annotated[float, Rule(lambda hue: 0 <= hue <= 0.5, "at most 0.5 in its last value, the hue")]


class Augmentation(Settings):
    views: Count = 1
    augment: Literal["pad_crop", "resized_crop", "none"] = "pad_crop"
    crop_area: Area = 0.08
    policy: Literal["none", "autoaugment", "randaugment"] = "none"
    jitter: tuple[NonNegative, NonNegative, NonNegative, Hue] = (0.0, 0.0, 0.0, 0.0)
    jitter_chance: Chance = 1.0
    grey_chance: Chance = 0.0
    lighting: NonNegative = 0.0
    mixup: NonNegative = 0.0

    def idle(self) -> set[str]:
        in_use = {"crop_area": self.augment == "resized_crop", "jitter_chance": any(self.jitter)}
        return {name for name, used in in_use.items() if not used}

    def augmented(self, pixels: Tensor, size: int, draws: Draws) -> Tensor:
        """Everything but Mixup, which changes the labels too."""
        if self.augment == "pad_crop":
            images = augment.pad_crop(pixels, size, draws)
        elif self.augment == "resized_crop":
            images = augment.resized_crop(pixels, size, draws, self.crop_area)
        else:
            images = augment.centre_crop(pixels, size)
        if self.policy != "none":
            images = apply_policy(images, self.policy, draws)
        if any(self.jitter):
            images = colour.jitter(images, self.jitter, self.jitter_chance, draws)
        if self.grey_chance:
            images = colour.random_grey(images, self.grey_chance, draws)
        if self.lighting:
            images = colour.lighting(images, self.lighting, draws)
        return images.contiguous(memory_format=torch.channels_last)
