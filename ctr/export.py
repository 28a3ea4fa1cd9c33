"""A tied scheme as the per-routine or per-site decisions that source-transformation tools take."""

from ctr.formats.export import BinomialLoop, binomial_loops, directive, split_groups, tapenade_option

__all__ = ["BinomialLoop", "binomial_loops", "directive", "split_groups", "tapenade_option"]
