"""From a surveyed step to a confirmed plan.

`modelling` applies the `costs`, measured or `empirical`, to give call `trees`. `choosing` solves those exactly, and
goes on to single `operators`, by `annealing` against a `simulation`. `search` chooses and confirms in turns.
`planner` has `plan` and `profile`, `sizing` has `largest`, and `validation` has `validate`. `budget` reads a budget,
and `pricing` gives a plan its trade-off. `native` restricts the choice to whole modules, and `advice` says what would
be cheaper than a plan.
"""
