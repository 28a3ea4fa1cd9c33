"""Users' labels as plain text, wherever they are shown."""

import re

# The quotes are part of the pattern so that guarding can be undone: '=a becomes ''=a.
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def printable(label: str) -> str:
    """The label with control characters escaped, so that it cannot drive a terminal."""
    if label.isprintable():
        return label
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in label)


def encodable(text: str) -> str:
    """The text with escapes for what UTF-8 cannot hold, such as the bytes of a file name in another encoding."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def spreadsheet_text(label: str) -> str:
    """The label with a quote in front where a spreadsheet would run it as a formula."""
    return f"'{label}" if _FORMULA.match(label) else label


def plain_text(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
