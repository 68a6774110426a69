"""The command that draws the report."""

import typer

commands = typer.Typer()
