"""What the names of files and folders say about splits."""

import re
import unicodedata

_SPELLINGS = {
    "train": ("train", "training", "trainset", "trainval", "trn"),
    "val": (*("val", "valid", "validation", "validate", "valset", "crossval", "dev"),),
    "test": ("test", "testing", "testset", "tst", "eval", "evaluation", "holdout"),
}
SPLITS = {spelling: split for split, own in _SPELLINGS.items() for spelling in own}
# These have other uses, so they are splits only in a name that says nothing else.
WEAK_SPLITS = {"dev", "eval", "evaluation", "holdout"}

# Words that tell no two parts of a dataset apart, as in `train_images` and `val_annotations`.
FILLERS = {
    *("image", "images", "img", "imgs", "data", "dataset", "set", "split", "kfold", "all"),
    *("list", "files", "label", "labels", "annotations", "classes", "metadata"),
}

GLUED = re.compile(rf"\b(train|training|val|valid|test|testing)({'|'.join(sorted(FILLERS))})\b")
SHARD = re.compile(r"([\w.]+)-\d{5}-of-\d{5}.*")  # how Hugging Face names a split's files


def words(name: str) -> list[str]:
    """`TrainImages_2017` and `trainimages2017` have train, images and 2017."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    plain = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))
    return GLUED.sub(r"\1 \2", plain).split()


def split_in(name: str) -> str:
    """The split in `test`, `photo_test_kfold` or `test-00000-of-00002`."""
    found = [word for word in words(name) if word in SPLITS]
    if any(not word.isdecimal() and word != "of" for word in rest_of(name)):
        found = [word for word in found if word not in WEAK_SPLITS]
    splits = [SPLITS[word] for word in found]
    return "" if not splits or {"train", "test"} <= set(splits) else splits[0]


def suggests_labels(path: str) -> bool:
    """Whether a file's own name speaks of labels or splits."""
    telling = {"label", "labels", "split", "splits", "metadata", "annotations", *SPLITS}
    return not telling.isdisjoint(words(path.rpartition("/")[2]))


def rest_of(name: str) -> tuple[str, ...]:
    """The words of `name` besides its split and the fillers."""
    return tuple(word for word in words(name) if word not in SPLITS and word not in FILLERS)


def only_split_in(name: str) -> str:
    """The split in `Training Set` or `val2017`, but not in `test_tube`."""
    return split_in(name) if all(map(str.isdecimal, rest_of(name))) else ""


def is_mask(name: str) -> bool:
    return not {"mask", "masks", "trimaps", "segmentation", "segmentations"}.isdisjoint(words(name))
