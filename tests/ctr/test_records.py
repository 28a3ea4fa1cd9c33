from dataclasses import dataclass

import pytest

from ctr import InputError
from ctr._base.records import read_record


@dataclass(frozen=True)
class Part:
    size: int
    share: float = 0.5


@dataclass(frozen=True)
class Whole:
    parts: tuple[Part, ...]
    by_name: dict[str, Part] | None = None


def test_a_document_becomes_its_records():
    document = {"parts": [{"size": 1, "share": 1}], "by_name": {"a": {"size": 2}}}
    assert read_record(document, Whole) == Whole((Part(1, 1.0),), {"a": Part(2)})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "[] is not a table of names and values"),
        ({}, "field 'parts': it is missing"),
        ({"parts": 3}, "field 'parts': 3 is not a list"),
        ({"parts": [{"size": True}]}, "field 'parts': field 'size': True is not a whole number"),
        ({"parts": [{"size": 1, "shar": 1}]}, "field 'parts': unknown field 'shar'; did you mean 'share'?"),
        (
            {"parts": [], "by_name": {"a": {"size": "1"}}},
            "field 'by_name': 'a': field 'size': '1' is not a whole number",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(document, message):
    with pytest.raises(InputError) as error:
        read_record(document, Whole)
    assert str(error.value) == message
