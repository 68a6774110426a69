"""The commands that list, rerun and export what is recorded."""

import typer

commands = typer.Typer()
