"""Which code produced a result."""

import subprocess
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from raysweep.hashing import digest

PACKAGE = Path(__file__).parent


@cache
def code_version() -> dict[str, str]:
    """The release, a hash of the source as it is now, and the commit if this is a checkout."""
    sources = [
        file.read_bytes()
        for file in sorted(PACKAGE.glob("**/*.py"))
        if file.parent.name != "sweeps"
    ]
    versions = {"source": digest(sources), "torch": version("torch")}
    try:
        versions["raysweep"] = version("raysweep")
    except PackageNotFoundError:
        versions["raysweep"] = "not installed"
    if (PACKAGE.parent / ".git").exists():
        command = "git describe --always --dirty"
        described = subprocess.run(command, shell=True, cwd=PACKAGE, capture_output=True, text=True)
        versions["commit"] = described.stdout.strip() or "unknown"
    return versions
