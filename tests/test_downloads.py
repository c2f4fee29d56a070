"""The self-fetching datasets, from small files in their real formats on a local server."""

import hashlib
import io
import pickle
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy.io import savemat

from raysweep import recipes
from raysweep.data.catalog import CATALOG
from raysweep.data.library import Library
from raysweep.errors import MissingData
from tests.support import encode, picture

NAMES = ["red", "green"]


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))


def publish(folder):
    rng = np.random.default_rng(0)

    def images(count):
        return np.stack([picture(NAMES[n % 2], rng, 32) for n in range(count)])

    def batch(key, count):
        planes = images(count).transpose(0, 3, 1, 2).reshape(count, -1)
        return pickle.dumps({"data": planes, key: [n % 2 for n in range(count)]}, protocol=2)

    cifar10 = {f"data_batch_{n}": batch("labels", 4) for n in range(1, 6)}
    cifar10 |= {"test_batch": batch("labels", 6), "readme.html": b""}
    cifar10["batches.meta"] = pickle.dumps({"label_names": NAMES})
    write_tar(
        folder / "cifar-10-python.tar.gz",
        {f"cifar-10-batches-py/{k}": v for k, v in cifar10.items()},
    )
    cifar100 = {"train": batch("fine_labels", 4), "test": batch("fine_labels", 8), "file.txt~": b""}
    cifar100["meta"] = pickle.dumps({"fine_label_names": NAMES})
    write_tar(
        folder / "cifar-100-python.tar.gz",
        {f"cifar-100-python/{k}": v for k, v in cifar100.items()},
    )
    savemat(
        folder / "test_32x32.mat", {"X": images(5).transpose(1, 2, 3, 0), "y": np.full((5, 1), 10)}
    )
    dtd = {
        f"dtd/images/banded/{n}.jpg": encode(picture("", rng, 60)[:40], "JPEG") for n in range(3)
    }
    write_tar(
        folder / "dtd-r1.0.1.tar.gz",
        dtd | {"dtd/labels/train1.txt": b"", "dtd/images/waffled/.directory": b""},
    )


@pytest.fixture
def server(tmp_path, monkeypatch):
    (folder := tmp_path / "served").mkdir()
    publish(folder)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("cifar10", "cifar100", "svhn", "dtd"):
        file = folder / CATALOG[name].url.rpartition("/")[2]
        url = f"http://127.0.0.1:{server.server_port}/{file.name}"
        checksum = "md5:" + hashlib.md5(file.read_bytes()).hexdigest()
        monkeypatch.setitem(CATALOG, name, replace(CATALOG[name], url=url, checksum=checksum))
    yield server
    server.shutdown()
    server.server_close()


def test_the_main_recipe_fetches_everything_once(server, tmp_path):
    data = Library(tmp_path / "data").splits(recipes.lorot_ood().data)
    sizes = {name: len(images) for name, images in data.sets().items()}
    assert sizes == {
        "train": 18,
        "val": 2,
        "test": 6,
        "ood/svhn": 5,
        "ood/cifar100": 8,
        "ood_val/dtd": 3,
    }
    strongest = data.test.pixels.read(data.test.rows).mean(axis=(1, 2)).argmax(axis=1)
    assert [NAMES[channel] for channel in strongest] == [data.classes[n] for n in data.test.labels]

    server.shutdown()
    server.server_close()
    again = Library(tmp_path / "data").splits(recipes.lorot_ood().data)
    assert again.fingerprints() == data.fingerprints()


def test_a_wrong_checksum_is_refused_and_nothing_is_kept(server, tmp_path):
    (tmp_path / "served/test_32x32.mat").write_bytes(b"something else")
    with pytest.raises(MissingData, match="checksum is wrong"):
        Library(tmp_path / "data").dataset("svhn")
    assert not list((tmp_path / "data/svhn").iterdir())


def test_without_a_network_the_message_says_what_to_save_where(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(MissingData, match=r"save http.*cifar-10-python.tar.gz as .*data/cifar10/"):
        Library(tmp_path / "data").dataset("cifar10")


def test_a_manual_set_is_read_from_its_archive(tmp_path):
    (tmp_path / "lsun_fix").mkdir()
    images = {
        f"LSUN_pil/LSUN_pil/{n}.png": encode(picture("", np.random.default_rng(n)))
        for n in range(4)
    }
    write_tar(tmp_path / "lsun_fix/LSUN_pil.tar.gz", images)
    assert len(Library(tmp_path).dataset("lsun_fix").index) == 4
