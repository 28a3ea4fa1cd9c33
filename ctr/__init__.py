"""Call tree reversal: the cheapest way to run an adjoint within a memory bound, with proof."""

from ctr.errors import InputError
from ctr.formats.files import load, load_scheme, save, save_scheme
from ctr.reversal import Action, Replay, actions, replay
from ctr.scheme import Scheme
from ctr.tree import Tree
