"""All that a model needs to follow a plan. Nothing here profiles or solves.

The forward pass: `stand_ins` catch module calls, `routing` names them, `tape` takes what they save, and `log` notes
their operators, as `values` and shared `forms`. A joint call's `frames` let go of what it saved, and have it `rerun` in
the backward pass. `stretches` are several calls as one, `keeping` spares single operators, `folding` makes one
operation of a small cell's, and a `bridge` follows the step's own code.

The budget: `drift` tells a larger step from the planned one, `forecast` estimates its needs, and `guard` makes more of
the `candidates` joint. On CPU a `lookout` shows it the tensors that the model is never given.
"""
