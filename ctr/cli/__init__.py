"""The command line. Each module here without a leading underscore holds the command of its name."""

from __future__ import annotations

import importlib
import io
import os
import pkgutil
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ctr._base.clock import STRAGGLER
from ctr._base.errors import InputError
from ctr._base.extras import MissingExtraError
from ctr._base.shortage import is_out_of_memory, require_room_to_load, spare_address_space
from ctr._base.text import printable

BAD_INPUT, FAULT = 2, 3
INTERRUPTED, CLOSED_PIPE = 130, 141
"""What a shell reports of a program that SIGINT or SIGPIPE has ended."""


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_codes():  # `--help` and `--version` print from here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_codes(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {printable(str(message))}", err=True)
            return super().invoke(ctx)


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Left to themselves, click and Python would end every kind of trouble with 1, which says that nothing fits."""
    try:
        try:
            yield
        finally:
            click.echo(nl=False)  # This flushes, so that a closed pipe shows here and not as Python exits.
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.ClickException as error:
        error.message = printable(error.message)  # type: ignore[misc]
        raise
    except BrokenPipeError:
        _discard_output()
        raise SystemExit(CLOSED_PIPE) from None
    except KeyboardInterrupt:
        raise Failure("interrupted", INTERRUPTED) from None
    except Exception as error:
        if isinstance(error, InputError | MissingExtraError):
            raise Failure(str(error), BAD_INPUT) from None
        if is_out_of_memory(error):
            raise Failure("out of memory; raise the process's limit, or use a smaller tree", FAULT) from None
        if isinstance(error, OSError):
            _discard_output()
            raise Failure(f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT) from None
        raise


def _discard_output() -> None:
    """Python would try once more to write what is left, as it exits."""
    sys.stdout = io.StringIO()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="call-tree-reversal")
def main() -> None:
    """Call tree reversal: find the cheapest way to run an adjoint within a memory bound, and prove it."""
    require_room_to_load("numpy")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in a script that the terminal lacks


def run() -> None:
    """The program's entry point. It does not wait for a solver that has yet to notice that it was stopped."""
    spare_address_space()
    try:
        main()
    except Exception:
        traceback.print_exc()
        raise SystemExit(FAULT) from None
    except SystemExit as ending:
        if any(thread.name == STRAGGLER for thread in threading.enumerate()):
            sys.stdout.flush()
            os._exit(int(ending.code or 0))
        raise
