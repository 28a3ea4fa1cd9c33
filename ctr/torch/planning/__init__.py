"""From a surveyed step to a confirmed plan.

`modelling` applies the `costs`, measured or `empirical`, to give call trees. `search` solves and confirms in turns.
`planner` has `plan` and `profile`, and `validation` has `validate`.
"""
