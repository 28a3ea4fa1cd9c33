"""Call trees from recursion constructors, after section 4 of Herwig's thesis on call tree reversal (2016)."""

from generators.constructors import Constructor, Edge, branch, called, contracted, loop, repeated, right_branch, tape
from generators.errors import GeneratorError
from generators.family import FAMILIES, Family, find_family
from generators.matrix import BuildMatrix, Configuration
from generators.unfold import MAX_CALLS, generate
from generators.values import Draw, draw

__all__ = [
    "FAMILIES",
    "MAX_CALLS",
    "BuildMatrix",
    "Configuration",
    "Constructor",
    "Draw",
    "Edge",
    "Family",
    "GeneratorError",
    "branch",
    "called",
    "contracted",
    "draw",
    "find_family",
    "generate",
    "loop",
    "repeated",
    "right_branch",
    "tape",
]
