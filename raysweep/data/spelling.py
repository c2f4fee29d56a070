"""When two names of a class, a domain or a group are the same."""

import re
import unicodedata


def tidy(name: str) -> str:
    """Without control characters or stray spaces, and with accents in one form."""
    return unicodedata.normalize("NFC", re.sub(r"[\s\x00-\x1f]+", " ", name).strip())


def name_key(name: str) -> str:
    """Equal for names that people read as the same. Single letters keep their case."""
    name = unicodedata.normalize("NFKC", tidy(name))
    return name.casefold() if len(name) > 1 else name


def value_key(name: str) -> str:
    """As `name_key`, and equal for 1, 01 and 1.0."""
    whole = re.fullmatch(r"0*(\d+)(\.0*)?", key := name_key(name))
    return whole[1] if whole else key
