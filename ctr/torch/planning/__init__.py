"""From a surveyed step to a confirmed plan.

costs, empirical, modelling     the three cost models, and the call trees that they give
search                          solve and confirm, in turns
planner, validation             `plan`, `profile` and `validate`
"""
