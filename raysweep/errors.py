"""The errors that users see as a message instead of a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user can correct. The message names the cause and the fix."""


class Ambiguous(InputError):
    """Data can be read in several ways. The message gives the setting for each."""


class MissingData(InputError):
    """A dataset is not on this machine and could not be fetched."""


class MissingWeights(InputError):
    """A stage's weights were deleted or are damaged. Training it again mends that."""


class Diverged(ArithmeticError):
    """Training produced numbers that are not finite. The same settings would do so again."""


class StoreError(Exception):
    """The store or the cache cannot be read or written, for instance because its disk is full."""


class SweepFailed(Exception):
    """A sweep cannot go on, or none of its trials finished. What it has done is in the store."""


class WorkerLost(Exception):
    """A process or machine went away in the middle of a job."""


def redact(text: str) -> str:
    """`text` without the credentials in any URI."""
    return re.sub(r"(?<=://)[^/\s@:]*:[^\s@]*@", "***@", text)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is none of `known`."""
    known = sorted(known)
    close = get_close_matches(name, known, n=1)
    if len(known) > 20:
        hint = f"Did you mean {close[0]!r}?" if close else f"Some are {', '.join(known[:20])}."
    else:
        hint = f"Did you mean {close[0]!r}? " if close else ""
        hint += f"Choose from: {', '.join(known)}." if known else "There are none."
    return InputError(f"Unknown {kind} {name!r}. {hint}")
