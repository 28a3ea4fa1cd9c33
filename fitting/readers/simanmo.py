"""SimAnMo's files: one `( p ; t )` a line, with the held-out points after `#ADDPOINTS`.

`#STOPREADING`, or a line that starts with `!`, ends the file.
"""

import re

from ctr._base.errors import quoted
from fitting.readers.runs import Group, at_line

# Published files also have a comma for the semicolon, no closing bracket, or a stray token after it.
_POINT = re.compile(r"\(([^;,()]*)[;,]([^;,()]*)(?:\)[^(]*)?")
_HELD_OUT = re.compile(r"#\s*ADDPOINTS\s*(#.*)?", re.IGNORECASE)
_END = re.compile(r"!.*|#\s*STOPREADING\s*(#.*)?", re.IGNORECASE)


def read_simanmo(lines: list[str]) -> dict[str, Group]:
    group, held_out = Group(), False
    for number, line in enumerate(lines, 1):
        if _END.fullmatch(line.strip()):
            break
        held_out = held_out or bool(_HELD_OUT.fullmatch(line.strip()))
        content = line.partition("#")[0].strip()
        if not content:
            continue
        point = _POINT.fullmatch(content)
        if not point:
            raise at_line(number, f"expected one point such as ( 100 ; 2.5 ), found {quoted(content)}")
        group.add(number, point[1], point[2], held_out=held_out)
    return {"": group}
