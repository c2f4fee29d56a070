"""A fitted score's attributes as named tensors, which is how the store keeps them.

<score>.<attribute>             a tensor
<score>.<attribute>:number      a Python number
<score>.<attribute>:head.<key>  the score's copy of the classifier's head
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from raysweep.errors import InputError
from raysweep.evaluation.scores.base import SCORES, OodScore
from raysweep.extensions import is_ours


def has_stored_state(name: str) -> bool:
    """A user's score always has, since only its code could tell whether it needs any."""
    kind = SCORES.get(name)
    return kind is None or not is_ours(kind) or kind.needs_fit()


def fit_score(
    score: OodScore, features: Tensor, labels: Tensor, head: nn.Module
) -> dict[str, Tensor]:
    """Fit `score` on copies, so that it cannot disturb the network or another score.

    Returns the state from which `load_state` rebuilds it.
    """
    head = _frozen_copy(head)
    with torch.no_grad():
        score.fit(features.clone(), labels.clone(), head)
    state = {}
    for attribute, value in vars(score).items():
        key = f"{score.name}.{attribute}"
        is_cache = isinstance(getattr(type(score), attribute, None), cached_property)
        if is_cache or value is None:
            continue
        if isinstance(value, Tensor):
            state[key] = value.detach()
        elif isinstance(value, int | float | np.number):
            state[f"{key}:number"] = torch.from_numpy(np.array(value))
        elif value is head:
            state |= head.state_dict(prefix=f"{key}:head.")
        else:
            raise InputError(
                f"{type(score).__name__} keeps a {type(value).__name__} in self.{attribute}. A "
                "score can keep only tensors, numbers and the head that `fit` is given. "
                "Put constants in the class's body."
            )
    return state


def load_state(score: OodScore, state: Mapping[str, Tensor], head: nn.Module) -> None:
    head = _frozen_copy(head)
    for key, tensor in state.items():
        attribute, _, form = key.removeprefix(f"{score.name}.").partition(":")
        if not form:
            setattr(score, attribute, tensor)
        elif form == "number":
            setattr(score, attribute, tensor.item())
        else:
            head.load_state_dict({form.removeprefix("head."): tensor}, strict=False)
            setattr(score, attribute, head)


def _frozen_copy(head: nn.Module) -> nn.Module:
    return deepcopy(head).eval().requires_grad_(False)
