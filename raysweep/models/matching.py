"""Finding a backbone in a file: the prefix under which all of its tensors lie, and no more layers.

A tensor's *key* is as the file or the backbone's state has it. Its *path* is the key without the
parts that wrappers add, and consists of a *prefix* and a *name*.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

import torch
from torch import Tensor

from raysweep.models.backbone import Backbone
from raysweep.models.positions import resampled

# DataParallel, DDP, torch.compile, FSDP and activation checkpointing add these at any depth.
WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
# Heads that may be more than linear layers, so that only their names set them apart.
HEAD = re.compile(r"head|classifier|decoder|aux|mask_token|^fc\d*$", re.IGNORECASE)
# BatchNorm's count of steps is not learnt, and many files lack it.
COUNTER = "num_batches_tracked"


@dataclass(frozen=True)
class Match:
    """How well the tensors under one prefix fit a backbone."""

    prefix: str  # empty, or ending in a dot
    state: dict[str, Tensor]  # by the backbone's keys
    used: set[str]  # the file's keys
    faults: list[str]


def matches(tensors: Mapping[str, Tensor], backbone: Backbone, sobel: Set[str]) -> list[Match]:
    """One for each prefix that has all the backbone's names, or else for those with the most.

    The backbone's Sobel filter is a constant, so neither it nor the file's `sobel` keys count.
    """
    wanted = {key: t for key, t in backbone.state_dict().items() if key != "sobel"}
    paths = [unwrapped(key) for key in tensors]
    candidates = [
        (missing, prefix, naming)
        for naming in _namings(wanted, backbone)
        for prefix, missing in _count_missing(paths, naming).items()
        # In our own files the whole of `backbone.` must fit, and not just its layers.
        if prefix != "backbone.layers."
    ]
    fewest = min(missing for missing, _, _ in candidates)
    best = [(prefix, naming) for missing, prefix, naming in candidates if missing == fewest]

    # The longest prefixes go first, so that a copy inside a network is not taken for more layers.
    found, explained = [], set(sobel)
    for prefix, naming in sorted(best, key=lambda candidate: -len(candidate[0])):
        found.append(match := _match(prefix, naming, tensors, wanted, explained))
        if not match.faults:
            explained |= match.used
    return sorted(found, key=lambda match: match.prefix)


def conventional(found: list[Match]) -> list[Match]:
    """Of several copies of a backbone, those that the methods' own code goes on with."""
    for entry in ("state_dict.", "model."):
        found = [match for match in found if match.prefix.startswith(entry)] or found
    words = {match.prefix: set(re.split(r"[._]", match.prefix.lower())) for match in found}
    present = set().union(*words.values())
    secondary = {"ema", "momentum", "k", "key", "heads"}
    if "teacher" in present:  # DINO
        secondary.add("student")
    if "online" in present:  # BYOL. I-JEPA has a target too, but goes on with it.
        secondary.add("target")
    return [match for match in found if not words[match.prefix] & secondary] or found


def unwrapped(key: str) -> str:
    return WRAPPERS.sub("", key)


def _namings(wanted: Mapping[str, Tensor], backbone: Backbone) -> Iterator[dict[str, str]]:
    """The backbone's keys by name: in the network, in our files, and in a `Sequential` of it."""
    plain = {unwrapped(key.removeprefix("layers.")): key for key in wanted}
    yield plain
    yield {unwrapped(key): key for key in wanted}

    positions = {name: str(n) for n, (name, _) in enumerate(backbone.layers.named_children())}
    numbered = {}
    for name, key in plain.items():
        child, dot, rest = name.partition(".")
        numbered[positions.get(child, child) + dot + rest] = key
    if numbered != plain:
        yield numbered


def _count_missing(paths: list[str], naming: Mapping[str, str]) -> dict[str, int]:
    """How many names the top of the file lacks, and each prefix that has at least half."""
    needed = {name for name in naming if not name.endswith(COUNTER)}
    found: Counter[str] = Counter()
    for path in set(paths):
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", path))]
        found.update(path[:start] for start in starts if path[start:] in needed)
    likely = sorted(prefix for prefix, count in found.items() if 2 * count >= len(needed))
    return {prefix: len(needed) - found[prefix] for prefix in ("", *likely)}


def _match(
    prefix: str,
    naming: Mapping[str, str],
    tensors: Mapping[str, Tensor],
    wanted: Mapping[str, Tensor],
    explained: Set[str],
) -> Match:
    keys: dict[str, str] = {}  # by name
    faults = []
    for key in tensors:
        if (path := unwrapped(key)).startswith(prefix):
            name = path.removeprefix(prefix)
            if (
                name in keys
                and name in naming
                and not torch.equal(tensors[key], tensors[keys[name]])
            ):
                faults.append(f"{key} differs from {keys[name]}")
            keys[name] = key

    state, used = {}, set()
    for name, own in naming.items():
        if name in keys:
            key, shape = keys.pop(name), wanted[own].shape
            state[own] = resampled(own, tensors[key], shape)
            used.add(key)
            if state[own].shape != shape:
                faults.append(f"{key} is {list(tensors[key].shape)}, not {list(shape)}")
        elif not name.endswith(COUNTER):
            faults.append(f"{prefix}{name} is missing")

    surplus = {name: tensors[key] for name, key in keys.items() if key not in explained}
    further = _further_layers(surplus, {name: wanted[own] for name, own in naming.items()})
    faults += [f"{keys[name]} has no place" for name in further]
    return Match(prefix, state, used, faults)


def _further_layers(surplus: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> list[str]:
    """The names in `surplus` that are no head's, so that the file's backbone is more than ours."""
    own_children = {_child(name) for name in own}
    own_layers = {_layer(name) for name in own} - {""}
    own_kinds = {_kind(name, tensor) for name, tensor in own.items()}

    children: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in surplus.items():
        if not name.endswith(COUNTER):
            children[_child(name)][name] = tensor

    further = []
    for child, members in children.items():
        if HEAD.search(child):  # a backbone may keep some of its layers, but not half of one
            further += [name for name in members if _layer(name) in own_layers]
            continue
        repeats_ours = any(_kind(name, tensor) in own_kinds for name, tensor in members.items())
        is_linear = max(tensor.ndim for tensor in members.values()) == 2
        is_scalar = all(tensor.numel() == 1 for tensor in members.values())
        if child in own_children or repeats_ours or not (is_linear or is_scalar):
            further += members
    return further


def _child(name: str) -> str:
    return name.partition(".")[0]


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _kind(name: str, tensor: Tensor) -> tuple[str, int]:
    """What the tensors of `block3` and `block4` have in common."""
    return re.sub(r"\d+", "", name), tensor.ndim
