"""The command line. Each module here without a leading underscore holds the command of its name."""

from __future__ import annotations

import importlib
import io
import os
import pkgutil
import sys
import threading
from typing import Any

import click

from ctr.errors import InputError
from ctr.extras import MissingExtraError
from ctr.solvers.clock import STRAGGLER
from ctr.text import printable


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, MissingExtraError) as error:
            raise BadInput(printable(str(error))) from None
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise BadInput(printable(message)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="call-tree-reversal")
def main() -> None:
    """Call tree reversal: find the cheapest way to run an adjoint within a memory bound, and prove it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in a script that the terminal lacks


def run() -> None:
    """The program's entry point. It does not wait for a solver that has yet to notice that it was stopped."""
    try:
        main()
    except SystemExit as ending:
        if any(thread.name == STRAGGLER for thread in threading.enumerate()):
            sys.stdout.flush()
            os._exit(int(ending.code or 0))
        raise
