import os
import sys

from ctr.cli import run

if __name__ == "__main__":
    # `python -m` looks in the working folder first, where a user's `fitting.py` would hide the package of that name.
    if sys.path[0] == os.getcwd():
        sys.path.append(sys.path.pop(0))
    run()
