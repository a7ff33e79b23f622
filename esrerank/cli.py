"""The `esrerank` command. A subcommand is imported only when it is used."""

import sys
from importlib import import_module

import click

from . import __version__
from .errors import EsrerankError

# Each command's module in `commands/`.
COMMANDS = {
    "convert": "convert",
    "demo": "demo",
    "duplicates": "duplicates",
    "engine": "engine",
    "evaluate": "evaluate",
    "fit": "fit",
    "index": "index",
    "learn": "learn",
    "rollback": "index",
    "search": "search",
    "serve": "serve",
    "status": "index",
    "train": "train",
}


class CommandGroup(click.Group):
    """Finds each subcommand as the function of the same name in its module."""

    def __init__(self) -> None:
        super().__init__(
            "esrerank",
            help="Make Elasticsearch Q&A search understand reworded questions.",
            epilog="Each option is also a variable: --url is ESRERANK_URL.",
            context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
        )

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f".commands.{COMMANDS[cmd_name]}", __package__), cmd_name)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line `arguments`, or `sys.argv`, and exit."""
    commands = click.version_option(__version__)(CommandGroup())
    try:
        commands.main(arguments, prog_name="esrerank")
    except EsrerankError as error:
        click.echo(f"esrerank: {error}", err=True)
        sys.exit(error.exit_code)
