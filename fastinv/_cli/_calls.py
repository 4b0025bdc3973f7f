"""Reads flags that are written like a call, such as norm(3, scale=1). None of their text is run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._support._names import listing

_CALL = re.compile(r"\s*([\w.]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
# A comma inside quotes or square brackets does not end an argument.
_ARGUMENT = re.compile(r""",\s*(?:(\w+)\s*=\s*)?((?:"[^"]*"|`[^`]*`|\[[^\]]*\])?[^,]*)""")


@dataclass(frozen=True)
class WrittenCall:
    name: str
    arguments: list[tuple[str, str]]  # each with its keyword, which may be empty

    def bound(self, needed: Sequence[str], optional: Sequence[str], flag: str) -> dict[str, str]:
        """The text of each parameter that was given."""
        known = [*needed, *optional]
        keys = [key or "".join(known[k : k + 1]) for k, (key, _) in enumerate(self.arguments)]
        texts = {key: text.strip() for key, (_, text) in zip(keys, self.arguments, strict=True)}
        if len(texts) < len(keys) or not set(needed) <= set(texts) <= set(known) or not all(texts.values()):
            parts = [f"needs {listing(needed)}"] * bool(needed) + [f"may have {listing(optional)}"] * bool(optional)
            raise ValueError(f"{flag}: {self.name} {' and '.join(parts)}, each once, in this order or by keyword")
        return texts


def written_call(text: str) -> WrittenCall | None:
    found = _CALL.fullmatch(text)
    return found and WrittenCall(found[1], _ARGUMENT.findall(f",{found[2]}") if (found[2] or "").strip() else [])
