"""opspec import"""

import importlib

import click

_FORMATS = {"miopen": "miopen", "onnx": "onnx.command"}  # each with its module


class _Formats(click.Group):
    """Imports only the importer that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_FORMATS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _FORMATS:
            return None
        found: click.Command = importlib.import_module(
            f"opspec.tools.importers.{_FORMATS[cmd_name]}"
        ).command
        return found


@click.group("import", cls=_Formats)
def command() -> None:
    """Write specs from MIOpen's command lines or ONNX models."""
