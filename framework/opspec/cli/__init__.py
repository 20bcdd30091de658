"""The `opspec` command. Each subcommand is `command` in its module of opspec.cli.commands."""

import errno
import gc
import importlib
import io
import os
import pkgutil
import sys
from typing import Any

import click

from opspec.cli import commands
from opspec.errors import OpspecError
from opspec.run.user_code.startup import run_user_code_in_workers

_NOT_COMMANDS = {"common", "reporting", "running"}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)


class _Commands(click.Group):
    """Imports only the subcommand that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = {module.name for module in pkgutil.iter_modules(commands.__path__)}
        return sorted(name.rstrip("_").replace("_", "-") for name in modules - _NOT_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        # Else each BLAS thread spins for a tenth of a second, as NumPy loads and after a call.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
        name = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        try:
            module = importlib.import_module(f"opspec.cli.commands.{name}")
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("iree"):
                raise
            return _make_refusing_command(cmd_name)
        gc.freeze()  # the modules last as long as the process, so no collection need search them
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # A file's name need not be text in the terminal's encoding.
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with run_user_code_in_workers():
                return super().invoke(ctx)
        except OpspecError as error:
            message = str(error)
        except MemoryError as error:
            message = ": ".join(filter(None, ["opspec ran out of memory", str(error)]))
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            message = f"{error.filename or 'opspec cannot go on'}: {error.strerror}"
            _drop_unwritable_output()
        click.echo(message, err=True)
        ctx.exit(1)


def _drop_unwritable_output() -> None:
    """Or Python tries again as it ends, and prints that error too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _make_refusing_command(name: str) -> click.Command:
    @click.command(
        name, help="Needs IREE's compiler.", context_settings={"ignore_unknown_options": True}
    )
    @click.argument("arguments", nargs=-1)
    def refuse(arguments: tuple[str, ...]) -> None:
        raise OpspecError(f"opspec {name} needs IREE's compiler: pip install iree-base-compiler")

    return refuse


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opspec")
def main() -> None:
    """Numerical tests for ML compilers and kernels, written as short YAML specs."""
