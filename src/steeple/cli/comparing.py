"""The command that compares results."""

import typer

commands = typer.Typer()
