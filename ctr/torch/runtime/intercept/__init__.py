"""Catch the calls of a model's modules, and follow the schedule in them.

`wrappers` take the place of each module's `forward`, and hand the call to the `router`, which names it and has it
logged and dropped. `step_code` follows the code between a call of the model and the backward pass.
"""
