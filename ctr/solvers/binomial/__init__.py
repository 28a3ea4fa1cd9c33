"""Ties on a tree with loops, each of which is binomial around a tied step or has no snapshots.

The extra cost is a sum: that of the joint groups, and that of each loop's snapshots. Only the memory couples them. So
the numbers of snapshots are found by branch and bound over ranges, and the groups' modes by the solvers for ties, on a
stand-in for the tree in which the snapshots are tape.
"""
