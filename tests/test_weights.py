"""Finding a backbone in the files that people have."""

import argparse
import collections
import enum
import io
import os
import random
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from raysweep.errors import InputError
from raysweep.hashing import digest
from raysweep.models import BACKBONES, libraries, weights
from raysweep.models.backbone import Backbone


def net(depth=2):
    blocks = (nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)) for _ in range(depth))
    layers = {"conv1": nn.Conv2d(3, 4, 3, bias=False), "blocks": nn.Sequential(*blocks)}
    return nn.Sequential(collections.OrderedDict(layers))


def under(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def dumped(saved, **options):
    torch.save(saved, file := io.BytesIO(), **options)
    return file.getvalue()


def parsed(saved, **options):
    return weights.parse("w.pt", dumped(saved, **options))


def loaded(start, backbone=None):
    backbone = backbone or Backbone(net())
    backbone.load_state_dict(start.fit_to(backbone))
    return backbone.layers.state_dict()


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, {key: theirs[key] for key in ours}, atol=0, rtol=0)


NET = net()
STATE, OTHER = NET.state_dict(), net().state_dict()
LINEAR = nn.Linear(4, 2).state_dict()


@pytest.mark.parametrize(
    "saved",
    [
        STATE,
        {"epoch": 3, "model_state_dict": STATE, "loss": torch.tensor(0.4)},
        {"state_dict": under("model._orig_mod.", STATE) | under("criterion.", LINEAR)},
        {key.replace("blocks.", "blocks.module."): tensor for key, tensor in STATE.items()},
        {key: tensor for key, tensor in STATE.items() if "num_batches" not in key},
        [STATE, {"lr": 0.1}, 7],
        under("backbone.", nn.Sequential(*NET.children()).state_dict()),
        STATE | under("fc.", LINEAR) | under("prototypes.", LINEAR) | {"n_averaged": torch.ones(1)},
        STATE | under("aux_head.", nn.Conv2d(4, 2, 1).state_dict()),
        {"one": STATE, "copy": {key: tensor.clone() for key, tensor in STATE.items()}},
        {"small": STATE, "large": net(depth=3).state_dict()},
    ],
)
def test_a_backbone_is_found_wherever_it_lies(saved):
    assert_same(loaded(parsed(saved)), STATE)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("state_dict.module.encoder_q.", "state_dict.module.encoder_k."),
        ("module.base_encoder.", "module.momentum_encoder."),
        ("backbone.", "backbone_momentum."),
        ("online_encoder.net.", "target_encoder.net."),
        ("teacher.backbone.", "student.module.backbone."),
        ("state_dict.", "state_dict_ema."),
        ("model.", "model_ema.module."),
        ("model.", "teacher."),
        ("", "ema."),
        ("backbone.layers.", "heads.mine.teacher.layers."),
    ],
)
def test_copies_follow_the_convention_unless_one_is_chosen(first, second):
    start = parsed(under(second, OTHER) | under(first, STATE))
    assert_same(loaded(start), STATE)
    assert_same(loaded(start.choose(second)), OTHER)


def test_copies_without_a_convention_are_refused_with_the_choices():
    start = parsed({"encoder": STATE, "target_encoder": OTHER})
    for unclear in (start, start.choose("decoder")):
        with pytest.raises(InputError, match=r"one of: w\.pt#encoder, w\.pt#target_encoder\."):
            loaded(unclear)
    assert_same(loaded(start.choose("encoder")), STATE)


def test_a_files_id_is_its_hash_until_a_choice_is_made():
    start = weights.parse("w.pt", content := dumped(STATE))
    assert start.id == digest(content)
    assert len({start.id, start.choose("a").id, start.choose("b").id}) == 3


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (net(depth=1).state_dict(), "net.blocks.1.0.weight is missing"),
        (net(depth=3).state_dict(), "net.blocks.2.0.weight has no place"),
        (STATE | {"conv1.weight": torch.ones(5)}, r"net.conv1.weight is \[5\], not \[4, 3, 3, 3\]"),
        (STATE | {"conv1.bias": torch.ones(4)}, "net.conv1.bias has no place"),
        (STATE | {"refine.weight": torch.ones(4, 4, 1, 1)}, "net.refine.weight has no place"),
        (STATE | {"norm.weight": torch.ones(4)}, "net.norm.weight has no place"),
        (STATE | {"reg_token": torch.ones(1, 4, 4)}, "net.reg_token has no place"),
        (STATE | under("module.", OTHER), "net.module.conv1.weight differs from net.conv1.weight"),
        (LINEAR, "conv1.weight is missing.*\nThe file's keys are: net.weight; net.bias"),
    ],
)
def test_a_backbone_that_differs_is_refused_in_the_files_own_keys(state, message):
    with pytest.raises(InputError, match=message):
        loaded(parsed({"net": state}))


def test_a_resnet34_is_no_resnet18():
    start = parsed(torchvision.models.resnet34().state_dict())
    with pytest.raises(InputError, match=r"layer1\.2\.conv1\.weight has no place"):
        start.fit_to(libraries.build("timm/resnet18", 32))


def test_a_deeper_stack_of_linear_layers_is_not_taken_for_a_head():
    start = parsed(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).state_dict())
    with pytest.raises(InputError, match=r"1\.weight has no place"):
        start.fit_to(Backbone(nn.Sequential(nn.Linear(4, 4))))


def test_all_of_a_stored_backbone_must_fit():
    with pytest.raises(InputError, match=r"backbone\.layers\.last\.weight has no place"):
        loaded(parsed(under("backbone.layers.", STATE | under("last.", LINEAR))))


def test_edges_and_colour_are_not_mixed_up():
    colour, edges = BACKBONES["tiny"](), BACKBONES["tiny"]()
    edges.see_edges()
    start = parsed({"net": edges.state_dict()})
    assert start.sees_edges
    assert not parsed(STATE | {"loss.sobel": edges.sobel}).sees_edges
    with pytest.raises(InputError, match="trained on Sobel gradients"):
        start.fit_to(colour)
    with pytest.raises(InputError, match="trained on colour"):
        parsed(colour.state_dict()).fit_to(edges)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("test_vit", 64),
        ("deit_tiny_distilled_patch16_224", 96),
        ("swin_tiny_patch4_window7_224", 64),
    ],
)
def test_a_transformer_at_another_size_gets_the_tables_that_timm_would_give_it(name, size):
    state = timm.create_model(name).state_dict()
    theirs = timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"state_dict": state}, img_size=size
    )
    assert_same(loaded(parsed(state), libraries.build(f"timm/{name}", size)), theirs.state_dict())


@pytest.mark.parametrize("change", [{"patch_size": 8}, {"reg_tokens": 4}, {"no_embed_class": True}])
def test_another_transformer_is_not_resampled_to_fit(change):
    start = parsed(timm.create_model("test_vit", **change).state_dict())
    with pytest.raises(InputError, match="do not fit"):
        start.fit_to(libraries.build("timm/test_vit", 64))


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class AttributeDict(dict):
    pass


class Mode(enum.Enum):
    MIN = "min"


FORMATS = [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]


@pytest.mark.parametrize("options", FORMATS)
def test_pickled_extras_neither_run_nor_get_in_the_way(options, tmp_path):
    loop = []
    loop.append(loop)
    extras = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs")),
        "best": np.float64(0.7),
        "rng": np.random.get_state(),
        "hyper_parameters": AttributeDict(net=nn.ReLU, modes={Mode.MIN: 1}),
        "history": [collections.defaultdict(list, a=[1]), collections.deque([1, 2]), loop],
        "hook": Harmful(tmp_path / "ran"),
    }
    assert_same(loaded(parsed(extras | {"state_dict": STATE}, **options)), STATE)
    with pytest.raises(InputError, match="never runs pickled code"):
        parsed(Harmful(tmp_path / "ran"), **options)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("options", FORMATS)
def test_a_whole_pickled_module_gives_its_state(options):
    module = net()
    module.register_buffer("mean", torch.ones(3, 1, 1), persistent=False)
    assert_same(loaded(parsed(nn.DataParallel(module), **options)), module.state_dict())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused():
    torch.jit.save(torch.jit.script(net()), file := io.BytesIO())
    with pytest.raises(InputError, match="TorchScript program, which raysweep never runs"):
        weights.parse("w.pt", file.getvalue())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"<!DOCTYPE html>", "damaged"),
        (dumped(STATE)[:-100], "damaged"),
        (weights.serialise(STATE)[:-100], "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (dumped([1, 2]), "no tensors"),
    ],
    ids=["empty", "web page", "cut torch", "cut safetensors", "pointer", "list"],
)
def test_what_holds_no_weights_is_refused(content, message):
    with pytest.raises(InputError, match=f"Cannot read weights from w.pt: .*{message}"):
        weights.parse("w.pt", content)


def wrapped(state, rng):
    """`state` under a few random prefixes and keys, with unrelated things beside it."""
    words = ["model", "module", "_orig_mod", "encoder", "net", "state_dict", "features", "0", "x"]
    for word in rng.choices(words, k=rng.randrange(4)):
        state = under(f"{word}.", state) if rng.random() < 0.5 else {word: state}
        extras = [under("projector.", LINEAR), {"args": argparse.Namespace()}, {"epoch": 1}, {}]
        state = state | rng.choice(extras)
    return dict(rng.sample(list(state.items()), len(state)))


@pytest.mark.parametrize("seed", range(5))
def test_however_it_is_wrapped_a_backbone_loads_exactly_and_a_changed_one_never(seed):
    rng = random.Random(seed)
    learnt = [key for key in STATE if "num_batches" not in key]
    for _ in range(20):
        head = rng.choice([{}, under("fc.", LINEAR), under("head.mlp.0.", LINEAR)])
        assert_same(loaded(parsed(wrapped(STATE | head, rng))), STATE)

        victim = rng.choice(learnt)
        for changed in (
            {key: tensor for key, tensor in STATE.items() if key != victim},
            STATE | {victim: STATE[victim][1:]},
            STATE | {victim.replace("1", "7").replace("0", "7"): STATE[victim]},
        ):
            with pytest.raises(InputError, match="do not fit"):
                loaded(parsed(wrapped(changed | head, rng)))
