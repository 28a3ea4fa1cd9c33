from collections.abc import Iterable
from difflib import get_close_matches


class GeneratorError(ValueError):
    """A constructor, family or parameter from which no call tree can be made."""


def unknown(complaint: str, name: object, known: Iterable[str]) -> GeneratorError:
    """The error for a misspelt name, with the likeliest correction."""
    known = list(known)
    close = get_close_matches(str(name), known, n=1) or get_close_matches(str(name).lower(), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(known)}" if known else "there are none"
    return GeneratorError(f"{complaint} {name!r}; {hint}")
