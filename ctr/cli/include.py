from pathlib import Path

import click


@click.command()
def include() -> None:
    """Print the folder of the C++ header, for a compiler's -I."""
    click.echo(Path(__file__).resolve().parents[1] / "include")
