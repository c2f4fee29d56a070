"""Augmentation that draws per image and runs on whole batches, on the device.

Inputs are cached uint8 pixels [B, S, S, 3]. Outputs are floats in [0, 1], [B, 3, size, size].
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from raysweep.data.draws import Draws


def centre_crop(pixels: Tensor, size: int) -> Tensor:
    return _as_images(_centre(pixels, size))


def pad_crop(pixels: Tensor, size: int, draws: Draws) -> Tensor:
    """A random crop after zero padding by an eighth (4 pixels at 32), and a random flip."""
    padding = size // 8
    padded = F.pad(_centre(pixels, size), (0, 0, padding, padding, padding, padding))
    top, left = draws.integers(2 * padding + 1, 2, 1).unbind(1)
    steps = torch.arange(size, device=pixels.device)
    rows = top + steps
    columns = left + torch.where(draws.uniform(1) < 0.5, size - 1 - steps, steps)
    return _as_images(pick(padded, rows[:, :, None], columns[:, None, :]))


def resized_crop(pixels: Tensor, size: int, draws: Draws, smallest_area: float) -> Tensor:
    """torchvision's RandomResizedCrop (aspect 3/4 to 4/3, ten attempts) and a random flip."""
    area, aspect = draws.uniform(2, 10).unbind(1)
    area = smallest_area + (1 - smallest_area) * area
    aspect = ((2 * aspect - 1) * math.log(4 / 3)).exp()
    attempts = torch.stack([area * aspect, area / aspect], dim=2).sqrt()  # [B, 10, (w, h)]
    attempts = F.pad(attempts, (0, 0, 0, 1), value=1.0)  # the whole image, if none fits
    first_fit = (attempts <= 1).all(dim=2).byte().argmax(dim=1)
    extent = attempts.take_along_dim(first_fit[:, None, None], dim=1)[:, 0]

    centre = (1 - extent) * (2 * draws.uniform(2) - 1)
    steps = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    x = centre[:, :1] + extent[:, :1] * torch.where(draws.uniform(1) < 0.5, -steps, steps)
    y = centre[:, 1:] + extent[:, 1:] * steps
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=3)
    return F.grid_sample(_as_images(pixels), grid, padding_mode="border", align_corners=False)


def pick(pixels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image of [B, H, W, C] read at its own coordinates, which broadcast to [B, h, w]."""
    count, height, width, channels = pixels.shape
    starts = torch.arange(count, device=pixels.device)[:, None, None] * (height * width)
    positions = starts + rows * width + columns
    picked = pixels.reshape(-1, channels).index_select(0, positions.flatten())
    return picked.view(*positions.shape, channels)


def _centre(pixels: Tensor, size: int) -> Tensor:
    margin = (pixels.shape[1] - size) // 2
    return pixels[:, margin : margin + size, margin : margin + size]


def _as_images(pixels: Tensor) -> Tensor:
    return pixels.contiguous().permute(0, 3, 1, 2).float().div_(255)
