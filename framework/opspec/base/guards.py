"""Starts child processes that never outlive us. Every child of opspec's is started here."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

Child = subprocess.Popen[bytes]

# Each child joins the process group of a guard, which reads a pipe that only we could write to.
# However we end, even by SIGKILL, the pipe closes and the guard kills the group: the child and
# what it started, such as a linker. A group with a stopped worker gets SIGHUP first.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]
_lifeline = list(os.pipe())


def _renew_lifeline() -> None:
    """A fork that kept the pipe open would keep our children alive."""
    for end in _lifeline:
        os.close(end)
    _lifeline[:] = os.pipe()


os.register_at_fork(after_in_child=_renew_lifeline)


def copy_environment() -> dict[str, str]:
    """pytest's thread sets and deletes a variable with every test, while lanes start children."""
    return {name: value for name in os.environ if (value := os.environ.get(name)) is not None}


def start_guarded(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> tuple[Child, Child]:
    """Starts a child with a pipe for each standard stream, and its guard. Raises OSError."""
    silent, pipe = subprocess.DEVNULL, subprocess.PIPE
    # With no `env`, exec reads the C library's list, and fails if another thread changes that.
    environment = copy_environment() if environment is None else environment
    # Outside our own group, Ctrl-C reaches us alone and is no "crash".
    guard = subprocess.Popen(
        _GUARD, stdin=_lifeline[0], stdout=silent, stderr=silent, env={}, process_group=0
    )
    try:
        child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, process_group=guard.pid
        )
    except BaseException:
        kill_group(guard)
        raise
    return child, guard


def kill_group(guard: Child) -> None:
    with contextlib.suppress(OSError):
        os.killpg(guard.pid, signal.SIGKILL)
    guard.wait()


def reap_child(child: Child) -> None:
    child.kill()  # it may have left the group
    child.wait()
    for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
        with contextlib.suppress(OSError):
            pipe.close()


@contextlib.contextmanager
def open_guarded_child(command: Sequence[str | Path]) -> Iterator[Child]:
    """Starts a child that ends with the block, as does all that it starts. Raises OSError."""
    child, guard = start_guarded(command)
    try:
        yield child
    finally:
        kill_group(guard)
        reap_child(child)
