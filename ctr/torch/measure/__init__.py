"""Run the user's step without consequence, and measure it.

A `rehearsal` runs the step any number of times from one `snapshot`, which `untouched` checks against the first run.
`allocator` and `clock` measure a run. `tracing` follows one whose saved tensors wait in a `stash`. `accounting`,
`states` and `overhead` turn its `trace` into the call trees of its `passes`, and `graph` into the operators' sizes; the
`survey` has all of that. `confirming` runs a scheme for real, `recording` what it uses, and compares the `outcome`;
`attribution` says what fills its peak, and `timing` what it costs. `refusals` and `obstacles` say why a step cannot be
planned, or saves little.

For a native plan, `native_tracing` follows the step without a log and looks for `effects`, `native_recording` runs a
scheme, and `collectives` lets a rank run alone. For a model on the meta device, `faking` stands in for the device, with
`fake_kernels` and their `workspaces`, and with an `imitation` of CUDA where there is no GPU. `margins` says what a plan
leaves free, and `splitting` estimates what a smaller batch would need.
"""
