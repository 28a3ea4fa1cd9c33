"""Running a simulation's adjoint under a scheme: `steps` and `schedule` serve Python, and `include/` serves C++."""
