from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raysweep.data.draws import Shard
from raysweep.errors import InputError
from raysweep.tasks.base import Batch
from raysweep.tasks.lorot import LoRot, rotate_quadrants, rotate_squares
from raysweep.trial import Trial
from tests.support import draws, toy
from tests.test_training import first_step

COUNTING = torch.arange(16.0).view(1, 1, 4, 4)


def rows(text):
    return [[float(cell) for cell in row.split()] for row in text.split(";")]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (5, "0 1 3 7; 4 5 2 6; 8 9 10 11; 12 13 14 15"),
        (11, "0 1 2 3; 4 5 6 7; 12 8 10 11; 13 9 14 15"),
    ],
)
def test_lorot_e_known_answers(label, expected):
    assert rotate_quadrants(COUNTING, torch.tensor([label]))[0, 0].tolist() == rows(expected)


def test_lorot_i_known_answer():
    turned = rotate_squares(COUNTING, *torch.tensor([[1], [1], [2], [2]]))
    assert turned[0, 0].tolist() == rows("0 1 2 3; 4 10 9 7; 8 6 5 11; 12 13 14 15")


@settings(derandomize=True, deadline=None)
@given(st.data())
def test_rotation_matches_rot90(data):
    size = data.draw(st.integers(2, 12))
    side = data.draw(st.integers(1, size))
    top, left = (data.draw(st.integers(0, size - side)) for _ in range(2))
    images = torch.arange(4.0 * 3 * size * size).view(4, 3, size, size)
    expected = images.clone()
    for turns in range(4):
        square = (turns, slice(None), slice(top, top + side), slice(left, left + side))
        expected[square] = torch.rot90(images[square], turns, (1, 2))
    box = torch.tensor([[top], [left], [side]])
    assert torch.equal(rotate_squares(images, *box, torch.arange(4)), expected)


def test_four_lorot_e_labels_change_nothing_and_twelve_change_one_quadrant():
    changed = rotate_quadrants(COUNTING.expand(16, 1, 4, 4), torch.arange(16)) != COUNTING
    quadrants = changed.view(16, 2, 2, 2, 2).any(dim=4).any(dim=2).view(16, 4)
    for label, touched in enumerate(quadrants):
        assert touched.nonzero().flatten().tolist() == ([label // 4] if label % 4 else [])


def test_every_box_is_drawn_and_sides_are_uniform():
    top, left, side = LoRot(boxes="image").draw_box(32, draws(400_000))
    assert len(torch.unique(top * 10_000 + left * 100 + side)) == 8920
    assert (top + side).max() == (left + side).max() == 32
    assert torch.bincount(side)[2:].float().tolist() == pytest.approx([400_000 / 15] * 15, rel=0.03)


def test_a_batch_shares_its_box_but_not_its_turns():
    images = torch.arange(32.0 * 32).view(1, 1, 32, 32).expand(64, 3, 32, 32)
    turned, turns = LoRot().view(Batch(images, None, None, None), draws(64))
    assert set(turns.tolist()) == {0, 1, 2, 3}
    assert len(torch.unique(turned, dim=0)) == 4


def test_workers_epochs_and_batches_have_their_own_draws_and_a_seed_repeats_them(
    library, monkeypatch
):
    drawn, loss = [], LoRot.loss
    monkeypatch.setattr(
        LoRot, "loss", lambda *given: drawn.append(tuple(given[3].tolist())) or loss(*given)
    )
    for _ in range(2):
        step, loaded = first_step(library, {"lorot.variant": "e"})
        for epoch, batch, rank in product(range(2), range(2), range(3)):
            step.prepare(epoch, batch, 2)
            step(loaded, Shard(12 * rank, 12 * rank + 12, 36))
    assert len(set(drawn)) == 12 and drawn[:12] == drawn[12:]


@pytest.mark.parametrize(
    ("pooling", "count"), [("gap", 8208), ("reduced", 32784), ("dense", 131088)]
)
def test_head_sizes(library, pooling, count):
    changes = {"model.backbone": "preact_resnet18", "data.size": 32, "lorot.variant": "e"}
    stage = Trial.plan(toy(changes | {"lorot.pooling": pooling}), library).stages[0]
    assert sum(p.numel() for p in stage.tasks[1].head(stage.site).parameters()) == count


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lorot.patch": "2,40"}, "lorot.patch=2,40 does not fit data.size=16"),
        ({"lorot.patch": "8,4"}, "smallest and largest"),
        ({"lorot.patch": "2.5,4"}, "whole pixels"),
        ({"lorot.variant": "e", "data.size": 33}, "even data.size"),
        ({"lorot.variant": "e", "lorot.pooling": "dense", "data.size": 8}, "at least 2×2"),
    ],
)
def test_settings_that_cannot_work_are_refused(library, changes, message):
    with pytest.raises(InputError, match=message):
        Trial.plan(toy(changes), library)
