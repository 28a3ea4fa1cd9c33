"""The words and limits of the model that a command needs before it has a tree, and so without NumPy."""

TIE_FIELDS = ("name", "site")
MAX_CALLS = 5_000_000
