"""Sensors that fill only the low bits of a 16-bit file."""

import builtins
import errno
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from raysweep.data.decode import decode
from raysweep.data.depth import bits_used
from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from raysweep.report.predict import Predictor
from raysweep.restore import Restored
from tests.support import cli_trial, encode, exported, json_of, write_parquet

SIDE = 16


def frame(low, high, seed=0, shape=(SIDE, SIDE)):
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(np.uint16)


def write_frames(folder, count=10, seed=0, **ranges):
    for number, (name, (low, high)) in enumerate(ranges.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for n in range(count):
            Image.fromarray(frame(low, high, (seed, number, n))).save(folder / name / f"{n}.png")
    return folder


def opened(folder, **changes):
    settings = {"source": folder, "size": SIDE, "val_fraction": 0, "test_fraction": 0.2}
    return Library().splits(DataSettings().changed(settings | changes))


def is_read_at(bits, images):
    rows = np.sort(images.rows)
    values = np.stack([Image.open(name) for name in images.dataset.names(rows)])
    expected = np.minimum(values / (2**bits - 1), 1) * 255
    return np.abs(images.pixels.read(rows) - expected[..., None]).max() <= 0.51


def shown(content, bits):
    return np.frombuffer(decode(content, SIDE, "crop", bits), np.uint8).reshape(SIDE, SIDE, 3)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_the_brightest_image_sets_one_scale_for_all(tmp_path, bits):
    data = opened(write_frames(tmp_path, dark=(0, 100), bright=(0, 2**bits - 1)))
    assert is_read_at(bits, data.train) and is_read_at(bits, data.test)
    note = f"The 16-bit images of {tmp_path} are read as {bits}-bit"
    assert (note in data.notes) == (bits < 16)


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [
        *((suffix, 1) for suffix in (".png", ".tif", ".pgm")),
        *((suffix, 3) for suffix in (".png", ".tif", ".ppm")),
        *((suffix, 4) for suffix in (".png", ".tif")),
    ],
)
def test_grey_and_colour_files_keep_their_low_bits(suffix, channels):
    values = frame(0, 1023, shape=(SIDE, SIDE, channels))
    values[..., 3:] = 65535
    content = cv2.imencode(suffix, values)[1].tobytes()
    assert bits_used(content) == 10
    assert np.abs(shown(content, 10) - values[..., 2::-1] / 1023 * 255).max() <= 0.51


def test_big_endian_signed_and_jpeg_2000_files():
    values = frame(0, 4095)
    for content in (
        encode(values.astype(">u2"), "TIFF"),
        cv2.imencode(".tif", values.astype(np.int16))[1].tobytes(),
        encode(values, "JPEG2000"),
    ):
        assert bits_used(content) == 12
        assert np.abs(shown(content, 12)[..., 0] - values / 4095 * 255).max() <= 0.51


def test_files_that_are_not_16_bit_or_state_their_own_white_are_left_alone():
    values = frame(0, 200)
    for content in (
        *(encode(values.astype(np.uint8), format) for format in ("PNG", "TIFF", "PPM", "JPEG")),
        encode(Image.fromarray(values.astype(np.uint8)).convert("RGB"), "TIFF"),
        encode(values.astype(np.int32), "TIFF"),
        encode(values.astype(np.float32), "TIFF"),
        b"P5 16 16 1023 " + values.astype(">u2").tobytes(),
    ):
        assert bits_used(content) == 0
        assert np.array_equal(shown(content, 10), shown(content, 16))


def test_the_layout_does_not_matter(tmp_path):
    files = sorted(write_frames(tmp_path / "folders", dark=(0, 99), bright=(0, 999)).glob("*/*"))
    labels = [file.parent.name for file in files]
    write_parquet(tmp_path / "all.parquet", map(Path.read_bytes, files), label=labels)
    one, other = opened(tmp_path / "folders"), opened(tmp_path / "all.parquet")
    assert (other.bits, other.fingerprints()) == (10, one.fingerprints())


def test_another_depth_gives_other_ids_pixels_and_thumbnails(tmp_path):
    write_frames(tmp_path / "train", dark=(0, 100), bright=(0, 1000))
    write_frames(tmp_path / "test", seed=1, dark=(0, 100))
    before = opened(tmp_path).train
    write_frames(tmp_path / "test", seed=2, bright=(0, 4000))
    after = opened(tmp_path).train
    assert np.array_equal(before.digests, after.digests)
    assert before.fingerprint != after.fingerprint
    assert is_read_at(12, after)
    greys = [images.dataset.hashes(images.rows, True).signatures for images in (before, after)]
    assert greys[0].mean() == pytest.approx(4 * greys[1].mean(), rel=0.02)


def test_the_setting_overrides_the_data_and_is_idle_for_8_bit_images(tmp_path, root):
    write_frames(tmp_path, dark=(0, 100), bright=(0, 2000))
    assert is_read_at(14, opened(tmp_path, bits=14).train)
    clipped = opened(tmp_path, bits=10)
    assert is_read_at(10, clipped.train) and "clips them. Set data.bits=12" in clipped.notes[-1]
    assert opened(tmp_path, bits=12).fingerprints() == opened(tmp_path).fingerprints()
    colours = root / "colours"
    assert opened(colours, bits=10).fingerprints() == opened(colours).fingerprints()


@pytest.mark.parametrize(
    ("source", "ood", "bits"),
    [(4095, 200, 12), (65535, 200, 16), (1000, 1200, 10), (1000, 65535, 16), (None, 1000, 10)],
    ids=["darker", "beside 16 bits", "brighter", "another sensor", "beside 8 bits"],
)
def test_an_ood_set_is_read_as_the_source_is(tmp_path, root, source, ood, bits):
    folder = root / "colours"
    if source:
        folder = write_frames(tmp_path / "source", dim=(0, source // 2), bright=(0, source))
    data = opened(folder, ood=write_frames(tmp_path / "ood", seed=1, other=(0, ood)))
    assert is_read_at(bits, data.ood["ood"])


def test_a_passing_read_error_does_not_settle_the_depth(tmp_path, monkeypatch):
    write_frames(tmp_path, dark=(0, 1000))
    write_frames(tmp_path, count=1, bright=(0, 4000))
    real, reads = open, []

    def failing_after_indexing(file, *arguments, **options):
        reads.append(file)
        if str(file).endswith("bright/0.png") and reads.count(file) > 1:
            raise OSError(errno.EIO, "Input/output error")
        return real(file, *arguments, **options)

    with monkeypatch.context() as outage:
        outage.setattr(builtins, "open", failing_after_indexing)
        assert Library().dataset(str(tmp_path)).bits == 10
    assert Library().dataset(str(tmp_path)).bits == 12


@pytest.fixture
def sensor(tmp_path):
    folder = write_frames(tmp_path / "sensor", count=40, dim=(0, 900), bright=(0, 4000))
    return {"data.source": folder, "data.ood": "none", "data.ood_val": "none"}


@pytest.mark.slow
def test_predict_reads_a_dark_file_as_training_did(cli, store, sensor, tmp_path):
    trial = cli_trial(cli, sensor)["id"]
    cli("export", trial, "--out", out := tmp_path / "model")
    assert exported(out)["preprocessing"]["bits"] == 12

    test = Restored.of(trial, store).trial.data.test
    row = test.rows[test.labels == 1][:1]
    (dark,) = test.dataset.names(row)
    (prediction,) = json_of(cli, "predict", out, dark)
    (logits,), _ = Predictor.of_export(out).outputs(test.pixels.read(row))
    assert "dim" in Path(dark).parts
    assert prediction["confidence"] == pytest.approx(np.exp(logits).max() / np.exp(logits).sum())


@pytest.mark.slow
def test_a_trial_in_format_1_keeps_the_16_bits_that_it_trained_with(cli, store, sensor, tmp_path):
    trial = cli_trial(cli, sensor | {"data.bits": 16})["id"]
    fields = json.loads(store.files.read(name := f"trials/{trial}.json"))
    del fields["config"]["data.bits"], fields["bits"], fields["probe_logits"], fields["threshold"]
    store.files.write(name, json.dumps(fields | {"format": 1}).encode())

    assert is_read_at(16, Restored.of(trial, store).trial.data.train)
    cli("export", trial, "--out", tmp_path / "model")
    assert "bits" not in exported(tmp_path / "model")["preprocessing"]
    assert cli_trial(cli, sensor)["id"] != trial
