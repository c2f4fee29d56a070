"""Times raysweep on whatever device is here, and prints the tables of docs/performance.md."""

import argparse
import os
import re
import tempfile
from importlib import import_module
from pathlib import Path

from raysweep.errors import MissingData

CHECKOUT = Path(__file__).parents[1]
MANUAL = CHECKOUT / "docs/performance.md"
NAMES = re.findall(r"<!-- (\w+) -->", MANUAL.read_text("utf-8"))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    arguments = parser.parse_args()
    if strangers := set(arguments.names).difference(NAMES):
        parser.error(f"there is no benchmark {strangers.pop()}")
    for name in ("RAYSWEEP_STORE", "RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        os.environ.pop(name, None)
    os.environ["RAYSWEEP_DATA"] = str(Path(os.environ.get("RAYSWEEP_DATA", "data")).resolve())
    os.environ["PYTHONPATH"] = str(CHECKOUT)  # for Ray's workers, which run elsewhere
    for name in arguments.names:
        print(f"\n{name}\n", flush=True)
        try:
            lines = table(name)
        except MissingData as error:
            print(f"Skipped. {error}")
        else:
            if lines and arguments.write:
                replace_table(name, lines)


def table(name):
    """A benchmark's `run` yields its headings, and then its rows."""
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RAYSWEEP_CACHE"] = f"{folder}/cache"
        for cells in import_module(f"benchmarks.{name}").run(Path(folder)):
            for line in [cells] if lines else [cells, ["---"] * len(cells)]:
                lines.append("| " + " | ".join(map(str, line)) + " |\n")
                print(lines[-1], end="", flush=True)
    return lines


def replace_table(name, lines):
    before, mark, after = MANUAL.read_text("utf-8").partition(f"<!-- {name} -->\n")
    after = re.sub(r"\A(.+\n)*", "", after)
    MANUAL.write_text(before + mark + "".join(lines) + after, "utf-8")


if __name__ == "__main__":
    main()
