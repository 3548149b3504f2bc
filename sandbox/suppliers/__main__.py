"""`python -m sandbox.suppliers NAME` serves one simulated supplier until Ctrl-C, and prints how to reach it."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from sandbox.suppliers import SIMULATORS


def main(
    name: Annotated[str, typer.Argument(help=", ".join(SIMULATORS))] = "acme",
    products: Annotated[int, typer.Option(min=0, help="The number of generated products.")] = 600,
    keys: Annotated[int, typer.Option(min=0)] = 2,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free one.")] = 0,
) -> None:
    """Serve a simulated supplier on loopback."""
    if name not in SIMULATORS:
        raise typer.BadParameter(f"Choose from: {', '.join(SIMULATORS)}.")
    with SIMULATORS[name](products=products, keys=keys, port=port) as simulator, suppress(KeyboardInterrupt):
        typer.echo(f"Platform: {simulator.platform}\nBase URL: {simulator.url}")
        for account in simulator.accounts:
            typer.echo(f"Username: {account.username}  Secret: {account.secret}")
        typer.echo(f"Settings:\n\n{simulator.settings}")
        signal.pause()


typer.run(main)
