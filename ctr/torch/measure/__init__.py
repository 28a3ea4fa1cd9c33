"""Run the user's step without consequence, and measure it.

rehearsal, snapshot      run a step any number of times from the same state
allocator, clock         the memory and the time of one run
tracing -> trace         what happens in a step that keeps nothing
accounting, overhead     from a trace to the sizes of a call tree
survey                   all that planning knows of a step
confirming, outcome      run a scheme for real, and compare what it computes
"""
