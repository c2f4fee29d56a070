"""Hub datasets, through the real client, from a local server that is laid out as the hub is."""

import io
import json
import shutil
import threading
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub import constants

from raysweep.data.library import Library
from raysweep.data.readers.hub import CONVERSION, fetch_from_hub
from raysweep.data.settings import DataSettings
from raysweep.errors import InputError, MissingData
from tests.files import put
from tests.mock_hub import MockHub
from tests.support import encode, picture, raysweep

CLASSES = ["green", "red"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("RAYSWEEP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "client"))
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"):
            monkeypatch.delenv(name, raising=False)
        # The client has read those variables when it was imported.
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "client/hub"),
            "HF_TOKEN_PATH": str(tmp_path / "client/token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield hub
        hub.shutdown()


def png(seed, number):
    return encode(picture(CLASSES[number % 2], np.random.default_rng([*seed.encode(), number])))


def shard(count, seed="", labelled=True, has_bytes=True):
    images = [
        {"bytes": png(f"{seed}{count}", n), "path": None}
        if has_bytes
        else {"bytes": None, "path": f"hf://datasets/lab/set@main/{n}.png"}
        for n in range(count)
    ]
    image = pa.array(images, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    table = pa.table({"image": image, "label": [n % 2 if labelled else -1 for n in range(count)]})
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASSES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), file := io.BytesIO())
    return file.getvalue()


def shards(pattern="data/{}-00000-of-00001.parquet", **counts):
    return {pattern.format(split): shard(count, pattern) for split, count in counts.items()}


def images(pattern="{split}/{label}/{n}.png", **counts):
    return {
        pattern.format(split=split, label=CLASSES[n % 2], n=n): png(split, n)
        for split, count in counts.items()
        for n in range(count)
    }


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def card(*configurations, text=""):
    return {"README.md": f"---\n{yaml.safe_dump({'configs': list(configurations)})}---\n{text}"}


def configuration(name="default", **paths):
    files = [{"split": split, "path": path} for split, path in paths.items()]
    return {"config_name": name, "data_files": files}


def sizes(source="lab/set"):
    index = Library().dataset(source).index
    assert index.label.present() == CLASSES and index.domain.present() == [""]
    return Counter(index.split.names[index.split.codes].tolist())


def fetched(source="lab/set"):
    folder = fetch_from_hub(source)
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())


def splits(source="lab/set"):
    return Library().splits(DataSettings(source=source, size=16))


PUSHED = card(configuration(train="data/train-*", validation="data/valid*", test="data/test-*"))
PUSHED |= shards(train=8, validation=6, test=4)
SIZES = {"train": 8, "val": 6, "test": 4}


@pytest.mark.parametrize(
    "files",
    [
        PUSHED,
        shards(train=8, validation=6, test=4),
        shards("plain_text/{}/0000.parquet", train=8, val=6, test=4),
        shards("{}/0.parquet", train=8, val=6, test=4),
        shards("{}.parquet", a_train=8, b_test=4, c_val=6),
        shards("a/b/c/d/{}.parquet", train=8, val=6, test=4),
    ],
    ids=["pushed", "no card", "in a folder", "split folders", "own names", "deep"],
)
def test_parquet_files_keep_their_splits_and_their_order(hub, tmp_path, files):
    hub.push(files)
    names = sorted(name for name in files if name.endswith(".parquet"))
    for name in names:
        put(tmp_path / "local" / name, files[name])
    expected = Library().dataset(str(tmp_path / "local")).reader.samples()
    found = Library().dataset("lab/set").reader.samples()
    assert [sample[1:] for sample in found] == [sample[1:] for sample in expected]
    assert sizes() == SIZES


@pytest.mark.parametrize(
    "files",
    [
        card(configuration(train=["a.parquet", "test.parquet"], dev="b.*", eval="train.parquet"))
        | shards("{}.parquet", a=5, test=3, b=6, train=4, unused=2),
        shards("{}.parquet", train=8, dev=6, eval=4),
        images(train=8, validation=6, test=4) | {"banner.png": png("", 0), ".gitattributes": ""},
        images("data/{split}_images/{label}/{n}.png", train=8, dev=6, test=4),
        images("{label}/{split}_{n}.png", train=8, val=6, test=4),
        card(configuration(train="a/**", validation="b/*/*.png", test="c/**"))
        | images(a=8, b=6, c=4, unused=2),
    ],
    ids=["card", "synonyms", "image folders", "folder names", "file names", "images by card"],
)
def test_splits_are_found_as_the_hub_finds_them(hub, files):
    hub.push(files)
    assert sizes() == SIZES
    assert not [name for name in hub.downloads if "unused" in name]


def test_a_class_called_test_tube_is_no_split_and_a_cards_picture_no_data(hub):
    files = images("{split}/{n}.png", **{"test tube": 3, "train": 3, "cup": 4, "pan": 4})
    hub.push(files | card(text="![](assets/teaser.png)") | {"assets/teaser.png": png("", 0)})
    assert fetched() == sorted(files)


def test_a_split_with_one_class_keeps_its_label(hub):
    hub.push(images("{split}_set/{label}/{n}.png", train=4, test=1))
    assert sizes() == {"train": 4, "test": 1}


def test_images_come_from_the_dataset_when_the_conversion_has_only_their_paths(hub):
    hub.push(images(train=8, validation=6, test=4))
    hub.push({"default/train/0000.parquet": shard(8, has_bytes=False)}, CONVERSION)
    assert sizes() == SIZES


def test_a_configuration_that_the_hub_failed_to_convert_comes_from_the_dataset(hub):
    entries = ({"config_name": name, "data_dir": name} for name in "ab")
    hub.push(card(*entries) | images("a/{split}/{label}/{n}.png", train=4, test=2))
    hub.push(shards("b/{}/0000.parquet", train=8), CONVERSION)
    assert sizes("lab/set/a") == {"train": 4, "test": 2}


def test_a_whole_conversion_stands_in_for_a_loading_script(hub):
    hub.push({"set.py": "", "data/all.zip": zipped({})})
    parts = {"train-part0": 5, "train-part1": 3, "validation": 6, "test": 4}
    hub.push(shards("default/{}/0000.parquet", **parts), CONVERSION)
    assert sizes() == sizes("lab/set/default") == SIZES
    assert "data/all.zip" not in hub.downloads


def test_a_partial_conversion_is_never_used(hub):
    partial = shards("default/{}/0000.parquet", **{"partial-train": 2, "test": 4})
    hub.push(partial, CONVERSION)
    hub.push({"set.py": ""})
    with pytest.raises(InputError, match=r"loading script.*no whole copy"):
        sizes()
    with pytest.raises(InputError, match="only the start"):
        sizes(f"lab/set@{CONVERSION}")
    hub.push(images(train=8, validation=6, test=4))
    assert sizes() == SIZES
    assert not partial.keys() & set(hub.downloads)


@pytest.mark.parametrize("kind", ["card", "folders", "conversion"])
def test_a_configuration_is_chosen_before_anything_is_downloaded(hub, kind):
    files = shards("{}/train/0000.parquet", large=8, small=4)
    if kind == "card":
        files |= card(*(configuration(name, train=f"{name}/**") for name in ("large", "small")))
    hub.push({"set.py": ""})
    hub.push(files, CONVERSION if kind == "conversion" else "main")
    with pytest.raises(InputError, match="several configurations: large, small"):
        sizes()
    with pytest.raises(InputError, match=r"Unknown configuration.*'smal'.*Did you mean 'small'"):
        sizes("lab/set/smal")
    assert sizes("lab/set/small") == {"train": 4}
    assert set(hub.downloads) - {"README.md"} == {"small/train/0000.parquet"}


def test_the_cards_default_configuration_and_its_folder(hub):
    entries = (
        {"config_name": "a", "data_dir": "one"},
        {"config_name": "b", "data_dir": "two", "default": True},
    )
    files = images("one/{split}/{label}/{n}.png", train=2) | card(*entries)
    hub.push(files | images("two/{split}/{label}/{n}.png", train=4, test=2))
    assert (sizes(), sizes("lab/set/a")) == ({"train": 4, "test": 2}, {"train": 2})


def test_a_later_push_changes_nothing_until_it_is_asked_for(hub, capsys):
    first = hub.push(shards(train=8))
    assert sizes() == {"train": 8}
    second = hub.push(shards(train=6))
    assert sizes() == sizes(f"lab/set@{first[:7]}") == {"train": 8}
    assert sizes(f"lab/set@{second}") == {"train": 6}

    message = capsys.readouterr().err.splitlines()[-1]
    assert f"pinned to lab/set@{first}" in message
    Path(message.partition("delete ")[2]).unlink()
    assert sizes() == {"train": 6}


def test_a_named_revision_is_never_replaced_by_the_conversion_of_main(hub):
    hub.push(images(train=4), "refs/pr/1")
    hub.push(shards("default/{}/0000.parquet", train=8), CONVERSION)
    assert sizes("lab/set@refs/pr/1") == {"train": 4}
    with pytest.raises(MissingData, match="has no revision v2"):
        sizes("lab/set@v2")


def test_once_fetched_it_needs_no_network(hub):
    commit = hub.push(PUSHED)
    before, requests = splits().fingerprints(), hub.requests
    assert splits().fingerprints() == splits(f"lab/set@{commit}").fingerprints() == before
    assert hub.requests == requests


def test_deleted_downloads_come_back_at_the_pinned_commit(hub, tmp_path):
    hub.push(PUSHED)
    fetch_from_hub("lab/set")
    hub.push(shards(train=2))
    shutil.rmtree(tmp_path / "client")
    assert sizes() == SIZES


def test_a_failed_download_is_never_read_and_is_resumed(hub):
    hub.push(PUSHED)
    hub.refused = {"data/train-00000-of-00001.parquet"}
    for _ in range(2):
        with pytest.raises(MissingData, match="Over the quota"):
            sizes()
    hub.refused = set()
    assert sizes() == SIZES
    assert len(hub.downloads) == len(PUSHED)


def test_workers_that_start_together_share_one_fetch(hub):
    hub.push(PUSHED)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(fetch_from_hub, ["lab/set"] * 4))) == 1
    assert sorted(hub.downloads) == sorted(PUSHED)


def test_a_gated_set_says_how_to_get_access(hub, monkeypatch):
    hub.push(PUSHED)
    hub.token = "hf_mock"
    with pytest.raises(MissingData, match=r"is gated. Accept its terms at .*/datasets/lab/set"):
        sizes()
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert sizes() == SIZES


def test_a_missing_set_and_a_missing_network_are_told_apart(hub, monkeypatch):
    with pytest.raises(MissingData, match="neither a path nor a public dataset"):
        sizes()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MissingData, match=r"could not be fetched.*offline mode"):
        sizes()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train.csv": "url,label"}, "no Parquet files, images or archives, only .csv"),
        (card(configuration(train="gone/*")) | shards(test=2), "no files that match gone/"),
        (card(configuration(**{"../up": "data/*"})) | shards(test=2), "a split named '../up'"),
        ({"README.md": "---\nconfigs: [\n---\n"}, "README.md of lab/set cannot be read"),
        (card({"config_name": "a", "data_files": [{"split": "train"}]}), "cannot be read"),
        (images("{split}_{n}.png", train=2, test=2) | {"metadata.csv": ""}, "several splits"),
    ],
)
def test_a_set_that_cannot_be_read_is_refused_before_its_data_is_fetched(hub, files, cause):
    hub.push(files)
    with pytest.raises(InputError, match=cause):
        sizes()
    assert set(hub.downloads) <= {"README.md"}


def described(folder, split, count):
    files = images(folder + "/{n}.png", **{split: count})
    rows = [{"file_name": f"{n}.png", "label": CLASSES[n % 2]} for n in range(count)]
    return files | {f"{folder}/metadata.jsonl": "\n".join(map(json.dumps, rows))}


DESCRIBED = described("train_set", "train", 4) | described("test_set", "test", 2)
ZIPPED = {
    f"data/{split}.zip": zipped(images("{label}/{n}.png", **{split: count}))
    for split, count in {"train": 4, "test": 2}.items()
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (DESCRIBED, sorted(name.replace("_set", "") for name in DESCRIBED)),
        (ZIPPED, ["test/test.zip", "train/train.zip"]),
    ],
    ids=["metadata", "archives"],
)
def test_metadata_and_archives_arrive_in_their_splits(hub, files, expected):
    hub.push(files)
    assert fetched() == expected


@pytest.mark.parametrize("files", [DESCRIBED, ZIPPED], ids=["metadata", "archives"])
def test_metadata_and_archives_are_read(hub, files):
    hub.push(files)
    assert sizes() == {"train": 4, "test": 2}


def test_withheld_test_labels_leave_a_usable_set(hub):
    hub.push(shards(train=40) | {"data/test-00000-of-00001.parquet": shard(9, labelled=False)})
    data = splits()
    assert sum(map(len, data.sets().values())) == 40
    assert [note for note in data.notes if "test" in note]


@pytest.mark.parametrize("name", ["extra", "train_extra", "test_corrupted"])
def test_another_split_is_left_out_with_a_note(hub, name):
    hub.push(shards(train=20, test=4, **{name: 6}))
    data = splits()
    assert (len(data.train) + len(data.val), len(data.test)) == (20, 4)
    assert [note for note in data.notes if name in note]


def test_splits_without_a_train_split_are_pooled(hub):
    hub.push(shards(photo=8, sketch=6))
    assert sizes() == {"": 14}


@pytest.mark.slow
def test_the_data_command_on_a_hub_id_with_a_preview(hub, tmp_path):
    hub.push(PUSHED)
    preview = tmp_path / "preview.png"
    done = raysweep("data", "lab/set@main", "--json", "--preview", preview, "--sweep", "my_data")
    assert json.loads(done.stdout)["splits"] == SIZES
    assert preview.read_bytes().startswith(b"\x89PNG")
