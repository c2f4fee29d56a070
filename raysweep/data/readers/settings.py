"""The settings that say how `data.source` is read, where its files do not."""

from typing import Annotated

from raysweep.settings import Rule, Settings, added

AUTO, NONE = "auto", "none"
FOLDER_ROLES = ("class", "domain", "group", "any")


def _is_encoding(name: str) -> bool:
    try:
        return name == AUTO or bool("a".encode(name))
    except (LookupError, ValueError):
        return False


def _is_pattern(text: str) -> bool:
    roles = [role for role in text.split("/") if role != "any"]
    return text == AUTO or (set(roles) <= set(FOLDER_ROLES) and len(set(roles)) == len(roles))


Encoding = Annotated[str, Rule(_is_encoding, "the name of an encoding, such as cp1251")]
Pattern = Annotated[
    str, Rule(_is_pattern, f"like domain/class, with each level one of {', '.join(FOLDER_ROLES)}")
]


class ReadSettings(Settings):
    table: str = added(AUTO)
    encoding: Encoding = added(AUTO)
    images: str = added(AUTO)
    folders: Pattern = added(AUTO)
    path_column: str = added(AUTO)
    label_column: str = added(AUTO)
    domain_column: str = added(AUTO)
    split_column: str = added(AUTO)
    group_column: str = added(AUTO)

    def idle(self) -> set[str]:
        return {name for name in _NAMES if getattr(self, name) == AUTO}

    def for_reading(self) -> "ReadSettings":
        """Without the settings of a subclass."""
        return ReadSettings(**{name: getattr(self, name) for name in _NAMES})

    def column(self, role: str) -> str:
        return getattr(self, f"{role}_column")


AUTOMATIC = ReadSettings()
_NAMES = tuple(AUTOMATIC.values())
