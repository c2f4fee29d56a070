"""Ids and seeds, derived from content."""

import hashlib
import json


def digest(*parts: object) -> str:
    """Twelve hex digits that name `parts`. Only JSON values and bytes pass, never a `repr`."""
    text = json.dumps(parts, sort_keys=True, default=_hash_bytes)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def derive_seed(*names: object) -> int:
    """A seed for one named use, so that adding a random stream disturbs no other."""
    return int(digest(*names), 16)


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
