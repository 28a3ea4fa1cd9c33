"""The error that bad input raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, an argument or a combination of options that cannot be used. The message says why."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, word: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt word, with the likeliest right one."""
    known = list(known)
    close = get_close_matches(str(word).lower(), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"expected one of {', '.join(known)}"
    return InputError(f"unknown {kind} {quoted(word)}; {hint}")


def is_misspelt(word: object, known: Iterable[str]) -> bool:
    """Say whether a word that is none of these is a slip for one, rather than a word of the user's own."""
    text, known = str(word).lower(), list(known)
    is_cut_short = len(text) > 2 and any(field.startswith(text) for field in known)
    return is_cut_short or bool(get_close_matches(text, known, cutoff=0.76)) or sorted(text) in map(sorted, known)


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and short."""
    text = repr(value) if isinstance(value, str | list | dict) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
