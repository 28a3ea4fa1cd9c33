"""What a table's headings say about its columns."""

import re
from dataclasses import dataclass

from ctr._base.errors import InputError, quoted
from ctr._base.table import column_name
from fitting.readers.runs import at_line

USUAL_NAMES = {"size": ("calls", "size", "p", "n"), "time": ("seconds", "time", "runtime", "t")}
"""A heading that is just one of these wins over all others, in this order."""


def words(heading: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


_UNITS = words("s sec secs seconds ms msec millis milliseconds us µs usec microseconds ns nanoseconds minutes hours")
_TIME_WORDS = _UNITS | words("time times runtime walltime duration elapsed wall latency zeit laufzeit dauer")
_SIZE_WORDS = words("size n calls elements items length len rows nodes vertices points cells dim dimension steps größe")
_SCATTER_WORDS = words("std stddev stdev sd deviation variance error err ci iqr min max limit")
_REPETITION_WORDS = words("seed run rep repeat repetition trial sample iteration round")
_ASIDE_WORDS = words(
    "runs reps repeats repetitions samples iterations rounds index unnamed id date timestamp started finished "
    "note notes comment remark mean median average avg memory rss peak cpu user system"
)
"""Such columns mostly hold what was counted, remarked or measured."""


def size_rank(name: str) -> int:
    """0 for a name that says size, 2 for one that says something else, and otherwise 1."""
    own = words(name)
    return 0 if own & _SIZE_WORDS else 2 if own & {"threads", "seed", "run", "repeat", "trial"} else 1


def suggests(what: str, heading: str) -> bool:
    own = words(heading)
    if column_name(heading) in USUAL_NAMES[what]:
        return True
    # `time steps` is a size, and `time for n steps (ms)` is a time.
    is_size = bool(own & _SIZE_WORDS and not own & _UNITS)
    return is_size if what == "size" else bool(own & _TIME_WORDS) and not is_size and not own & _SCATTER_WORDS


def counts_repetitions(heading: str) -> bool:
    return bool(words(heading) & _REPETITION_WORDS)


def is_unlike_a_setting(heading: str) -> bool:
    return not heading or bool(words(heading) & (_TIME_WORDS | _SCATTER_WORDS | _REPETITION_WORDS | _ASIDE_WORDS))


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]

    def find(self, name: str) -> int | None:
        places = [place for place, own in enumerate(self.names) if column_name(own) == column_name(name)]
        if len(places) > 1:
            raise at_line(self.line, f"{len(places)} columns are named {quoted(name)}")
        return places[0] if places else None

    def require(self, name: str) -> int:
        place = self.find(name)
        if place is None:
            raise self.lacks(f"there is no column {quoted(name)}")
        return place

    def holding(self, what: str, chosen: str | None) -> int | None:
        """The column of the size or of the time, if the user or the headings leave no doubt."""
        if chosen is not None:
            return self.require(chosen)
        usual = [place for place in map(self.find, USUAL_NAMES[what]) if place is not None]
        suggested = [place for place, name in enumerate(self.names) if suggests(what, name)]
        return usual[0] if usual else suggested[0] if len(suggested) == 1 else None

    def lacks(self, cause: str) -> InputError:
        return at_line(self.line, f"{cause}; the columns are {', '.join(map(quoted, self.names))}")
