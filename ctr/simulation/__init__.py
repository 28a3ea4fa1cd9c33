"""A schedule for a Python simulation's time loop. A C++ program has the header in `ctr/include` instead."""
