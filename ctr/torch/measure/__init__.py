"""Run the user's step without consequence, and measure it.

A `rehearsal` runs the step any number of times from one `snapshot`. `allocator` and `clock` measure a run. `tracing`
follows one that keeps nothing. `accounting`, `states` and `overhead` turn its `trace` into the sizes of a call tree,
and `graph` into the operators' own; the `survey` has all of that. `confirming` runs a scheme for real, `recording` what
it uses, and compares the `outcome`; `attribution` says what fills its peak.
"""
