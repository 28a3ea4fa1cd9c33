"""Plumbing that knows nothing of call trees. `generators` and `fitting` use it too."""
