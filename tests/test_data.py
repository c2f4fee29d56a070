import json
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysweep.data import dataset
from raysweep.data.index import Index
from raysweep.data.library import Library
from raysweep.data.readers.base import Listing, Reading, Sample
from raysweep.data.sampling import held_out, limited
from raysweep.data.settings import DataSettings
from raysweep.errors import InputError, MissingData
from tests.support import encode, picture, toy, write_colours, write_parquet


def splits(library, changes=None):
    return library.splits(toy(changes).data)


def test_a_tenth_of_each_class_validates(library):
    data = splits(library)
    assert (len(data.train), len(data.val), len(data.test)) == (81, 9, 30)
    assert np.bincount(data.val.labels).tolist() == [3, 3, 3]
    assert data.val.shared_with(data.train) == 0


def test_the_limit_applies_before_validation_is_split_off(library):
    sizes = {
        name: len(images) for name, images in splits(library, {"data.limit": 18}).sets().items()
    }
    assert sizes == {"train": 16, "val": 2, "test": 18, "ood/grey": 18, "ood_val/more_grey": 18}


def test_pixels_stay_with_their_labels(library):
    data = splits(library)
    strongest = data.train.pixels.read(data.train.rows).mean(axis=(1, 2)).argmax(axis=1)
    assert [data.classes[label] for label in data.train.labels] == [
        ("red", "green", "blue")[c] for c in strongest
    ]


def test_each_image_is_decoded_once(root, tmp_path, monkeypatch):
    copy, decoded, decode = shutil.copytree(root, tmp_path / "copy"), [], dataset.decode
    monkeypatch.setattr(
        dataset, "decode", lambda *arguments: decoded.append(arguments[2]) or decode(*arguments)
    )
    splits(Library(copy), {"data.limit": 10})
    assert Counter(decoded) == {"crop": 40, "thumbnail": 160}
    splits(Library(copy))
    splits(Library(copy))
    assert Counter(decoded) == {"crop": 160, "thumbnail": 160}


def test_hugging_face_class_numbers_and_file_names(tmp_path):
    rng = np.random.default_rng(0)
    info = {"info": {"features": {"label": {"names": ["red", "blue"]}}}}
    (tmp_path / "hub/plain_text").mkdir(parents=True)
    for split, count in (("train", 20), ("validation", 6), ("test", 4)):
        images = [
            {"bytes": encode(picture(("red", "blue")[n % 2], rng)), "path": None}
            for n in range(count)
        ]
        table = pa.table({"img": images, "label": [n % 2 for n in range(count)]})
        file = tmp_path / f"hub/plain_text/{split}-00000-of-00001.parquet"
        pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)}), file)
    data = Library(tmp_path).splits(DataSettings(source="hub", size=16))
    assert (data.classes, len(data.train), len(data.val), len(data.test)) == (
        ("blue", "red"),
        20,
        6,
        4,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.ood_val": "grey"}, "grey is in both data.ood and data.ood_val"),
        ({"data.ood_val": "grey/test.parquet"}, "same images as a set that is reported"),
        ({"data.ood": "colours"}, "holds the images of data.source"),
        ({"data.ood": "grey,grey"}, "would be called 'grey'"),
        ({"data.val_fraction": 0}, "data.ood_val needs val images"),
        ({"data.source": "grey", "data.ood": "none"}, "no images left to train on"),
        ({"data.source": "colors"}, "Did you mean 'colours'"),
    ],
)
def test_data_that_cannot_work_is_refused(library, changes, message):
    with pytest.raises(InputError, match=message):
        splits(library, changes)


def test_the_set_to_select_on_loses_images_that_are_also_reported(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    write_colours(copy / "more_grey/test-1.parquet", 3, seed=2, labels=("",))
    data = splits(Library(copy))
    assert len(data.ood_val["more_grey"]) == 20
    assert data.ood_val["more_grey"].shared_with(data.ood["grey"]) == 0


@pytest.mark.parametrize("name", ["lsun_resize", "imagenet_resize", "lsun_fix", "imagenet_fix"])
def test_a_missing_manual_set_says_where_to_get_it_and_put_it(library, name):
    with pytest.raises(MissingData, match=f"(?s)https://.*put it in .*{name}"):
        library.dataset(name)


def test_broken_files_are_named(tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(InputError, match=r"Cannot read .*cut\.parquet"):
        Library(tmp_path).dataset("cut.parquet")
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "text.parquet")
    with pytest.raises(InputError, match="no column of paths"):
        Library(tmp_path).dataset("text.parquet")
    write_colours(tmp_path / "set/a.parquet", 12, 0)
    write_parquet(tmp_path / "set/b.parquet", [b"junk"], label_name=["red"])
    with pytest.raises(InputError, match=r"b\.parquet, row 0"):
        Library(tmp_path).splits(DataSettings(source="set"))


ROWS = st.lists(
    st.tuples(
        st.integers(0, 60),
        st.sampled_from("abc"),
        st.sampled_from("xy"),
        st.sampled_from(["", "", "p", "q", "r"]),
    ),
    min_size=1,
    max_size=80,
)


@settings(derandomize=True, deadline=None)
@given(ROWS, st.randoms(), st.floats(0.05, 0.9))
def test_splits_ignore_order_and_never_part_copies_or_groups(rows, random, fraction):
    def split(rows):
        index = Index.build(
            Listing(
                Reading(""),
                [
                    Sample("", bytes([n]), label, domain, "", group)
                    for n, label, domain, group in rows
                ],
            )
        )
        everything = np.ones(len(rows), bool)
        held = held_out(index, everything, fraction)
        assert np.bincount(index.domain.codes[limited(index, everything, 5)]).max() <= 5
        return [
            {row for row, own in zip(rows, held, strict=True) if own == side}
            for side in (True, False)
        ]

    held, kept = split(rows)
    assert kept
    assert not {row[0] for row in held} & {row[0] for row in kept}
    assert not ({row[3] for row in held} & {row[3] for row in kept}) - {""}
    assert split(random.sample(rows, len(rows))) == [held, kept]
