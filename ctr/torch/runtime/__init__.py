"""All that a model needs to follow a plan. Nothing here profiles or solves.

A `schedule` says, as plain data, what is recomputed. `intercept` catches the model's calls, `replay` logs their
operators and makes dropped tensors again, and `guard` keeps a step that differs from the planned one within the budget.
Each of the three imports only from those after it, and from the files beside them. A `native` plan needs none of
them. `first_step` checks a plan that was made on fake tensors.
"""
