"""A transformer's position tables, resampled for another input size."""

import math

import torch
from torch import Tensor

MOST_EXTRA_TOKENS = 8  # class, distillation and register tokens


def resampled(key: str, table: Tensor, shape: torch.Size) -> Tensor:
    """`table` in `shape` if it is a position table that differs only in its grid, or else as is."""
    if table.shape == shape or table.ndim != len(shape) or table.shape[-1:] != shape[-1:]:
        return table
    from timm.layers import resample_abs_pos_embed, resize_rel_pos_bias_table

    if key.endswith(("pos_embed", "pos_embedding")) and table.ndim == 3:  # [1, tokens, width]
        if len(table) == 1 and (side := _new_side(table.shape[1], shape[1])):
            extra = shape[1] - side**2
            return resample_abs_pos_embed(table, [side, side], num_prefix_tokens=extra)
    elif key.endswith("relative_position_bias_table") and table.ndim == 2:  # [offsets, heads]
        side = _new_side(len(table), shape[0])
        if side % 2:
            window = (side + 1) // 2
            return resize_rel_pos_bias_table(table.float(), (window, window), tuple(shape))
    return table


def _new_side(old: int, new: int) -> int:
    """The new grid's side if both lengths are a square plus the same few tokens, or else 0."""
    for extra in range(min(old, new, MOST_EXTRA_TOKENS + 1)):
        if all(math.isqrt(length - extra) ** 2 == length - extra for length in (old, new)):
            return math.isqrt(new - extra)
    return 0
