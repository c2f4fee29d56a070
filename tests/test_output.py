"""What reaches stdout."""

import os
import shutil

from tests.support import raysweep
from tests.test_stored import STORED


def test_results_are_utf8_whatever_the_locale(tmp_path):
    store = shutil.copytree(STORED / "format-1", tmp_path / "runs")
    plain, limited = (
        raysweep(
            "leaderboard",
            "--store",
            store,
            env=os.environ | {"PYTHONIOENCODING": encoding},
            encoding="utf-8",
        ).stdout
        for encoding in ("utf-8", "ascii")
    )
    assert limited == plain and not plain.isascii()
