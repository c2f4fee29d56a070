"""Whatever happens to the cache or to the files, a trial reads the right pixels or none."""

import builtins
import errno
import os
import random
import resource
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

from raysweep.data import dataset
from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from tests.support import cut_short, raysweep, write_photos


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSWEEP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", range(30), side=16)


@pytest.fixture
def decoded(monkeypatch):
    calls, decode = [], dataset.decode
    monkeypatch.setattr(dataset, "decode", lambda *given: calls.append(given) or decode(*given))
    return calls


def opened(photos, **changes):
    whole = {"size": 16, "val_fraction": 0, "test_fraction": 0}
    return Library().splits(DataSettings(source=str(photos), **whole | changes)).train


def has_its_pixels(images, photos):
    files = sorted(photos.glob("*/*"))
    expected = np.stack([Image.open(files[row]) for row in images.rows])
    return np.array_equal(images.pixels.read(images.rows), expected)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.rgb"))


@pytest.mark.slow
def test_pixels_in_use_survive_clean_and_another_process_opening_them(cache, photos, cli):
    images = opened(photos)
    cli("clean", "--cache")
    assert not size_of(cache)
    opened(photos, limit=3)
    assert has_its_pixels(images, photos)


def test_any_damage_to_the_cache_is_made_good(cache, photos):
    rng, damages = random.Random(0), [os.unlink, cut_short, lambda file: file.write_bytes(b"")]
    for number in range(40):
        write_photos(photos, [30 + number], side=16)
        assert has_its_pixels(opened(photos, limit=rng.randrange(3, 70)), photos)
        for file in sorted(cache.glob("*/*.*")):
            if rng.random() < 0.3:
                rng.choice(damages)(file)
        assert has_its_pixels(opened(photos), photos)


def test_unchanged_images_are_not_decoded_again(cache, photos, decoded):
    opened(photos)
    for_thirty, size = len(decoded), size_of(cache)
    next(photos.glob("*/*")).chmod(0o600)
    next(photos.glob("dog/*")).rename(photos / "dog/renamed.png")
    write_photos(photos, [30], side=16)
    assert has_its_pixels(opened(photos), photos)
    assert (len(decoded), size_of(cache)) == (for_thirty * 31 / 30, size * 31 / 30)


def test_the_cache_does_not_outgrow_the_data(cache, photos):
    opened(photos)
    size = size_of(cache)
    for start in range(30, 120, 30):
        shutil.rmtree(photos)
        opened(write_photos(photos, range(start, start + 30), side=16))
    opened(moved := photos.rename(photos.with_name("moved")))
    assert size_of(cache) == size
    for seed in range(200, 240):
        opened(write_photos(moved, [seed], side=16))
    assert len(list(cache.rglob("*.rgb"))) <= 2 * 16 and has_its_pixels(opened(moved), moved)


@pytest.mark.parametrize("works_at_first", [0, 1])
def test_a_passing_read_error_is_not_remembered(cache, photos, monkeypatch, works_at_first):
    flaky, real, reads = str(next(photos.glob("*/*"))), open, iter(range(works_at_first))

    def failing(file, *arguments, **options):
        if file == flaky and next(reads, None) is None:
            raise OSError(errno.EIO, "Input/output error")
        return real(file, *arguments, **options)

    with monkeypatch.context() as outage:
        outage.setattr(builtins, "open", failing)
        assert len(opened(photos, skip_unreadable=True)) == 29
    after = opened(photos)
    shutil.rmtree(cache)
    assert after.fingerprint == opened(photos).fingerprint and has_its_pixels(after, photos)


@pytest.mark.slow
def test_a_full_cache_disk_is_named_with_the_remedy(cache, photos):
    def fill_at_10_kb():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    error = raysweep("data", photos, code=1, preexec_fn=fill_at_10_kb).stderr
    assert str(cache) in error and "RAYSWEEP_CACHE" in error and "Traceback" not in error
    assert has_its_pixels(opened(photos), photos)
