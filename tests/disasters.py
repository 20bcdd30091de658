"""Runs a command again and again, killing it or filling its disk at seeded points of its writing.

    with Disasters(folder, "import", "miopen", "log", "-o", "specs") as disasters:
        for struck in disasters.each(count=12):
            ...  # look at `folder`, which was put back as it began before this run
            assert disasters.run().status == 0

The command runs in `folder`, and only what it does below that counts as a step. A kill comes before
a step or within a file. For a full disk, no folder can be made and no file can grow past a few
bytes: the kernel's limit on file size does that without root, for C code and children too, though
it says "File too large". A run that needs no more room than it has ends well. Each run is a fork of
one server that has imported opspec already.
"""

import contextlib
import copy
import errno
import gc
import importlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil

KINDS = ("kill", "full")
FULL_DISK = (os.strerror(errno.EFBIG), os.strerror(errno.ENOSPC))
_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod", "os.link", "os.symlink")
_QUICK = {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
_MARK = "OPSPEC_TEST_DISASTER"


@dataclass(frozen=True)
class Disaster:
    kind: str
    step: int
    room: int | None = None  # the bytes that a file may still have; None kills before the step


@dataclass(frozen=True)
class Ended:
    status: int  # negative for a signal
    output: str  # stdout and stderr
    steps: list  # [what, path] of each change below the folder
    disaster: Disaster | None

    @property
    def blames_the_disk(self):
        return "Traceback" not in self.output and any(text in self.output for text in FULL_DISK)


def contents(folder):
    """All that is below a folder, hidden or not: a file's bytes, a link's target, or None."""

    def held(path):
        return (
            path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()
        )

    return {str(path.relative_to(folder)): held(path) for path in sorted(Path(folder).rglob("*"))}


class Disasters:
    """`arguments` are opspec's; `code` is Python to run in their place.

    `preload` names modules that the command would import late, and so in every run.
    """

    def __init__(self, folder, *arguments, code=None, preload=()):
        self.folder = Path(folder).resolve()
        self._request = {"arguments": list(map(str, arguments)), "code": code}
        self._preload = preload
        self._mark = uuid.uuid4().hex

    def __enter__(self):
        with contextlib.ExitStack() as exits:
            self._start = Path(exits.enter_context(tempfile.TemporaryDirectory()), "start")
            shutil.copytree(self.folder, self._start, symlinks=True)
            self._server = exits.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", __file__, *self._preload],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env={**os.environ, _MARK: self._mark, **_QUICK},
                )
            )
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    @contextlib.contextmanager
    def on(self, folder, *arguments):
        """The disasters of another command, from this server."""
        other = copy.copy(self)
        other.folder = Path(folder).resolve()
        other._request = {"arguments": list(map(str, arguments)), "code": None}
        with tempfile.TemporaryDirectory() as scratch:
            other._start = shutil.copytree(folder, Path(scratch, "start"), symlinks=True)
            yield other

    def restore(self):
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        shutil.copytree(self._start, self.folder, symlinks=True, dirs_exist_ok=True)

    def run(self, disaster=None):
        """One run on the folder as it is now."""
        return self._answer({**self._request, "folder": str(self.folder)}, disaster)

    def other(self, folder, *arguments, code=None):
        """Another command in any folder, undisturbed: it starts much sooner than a new Python."""
        request = {"arguments": list(map(str, arguments)), "code": code, "folder": str(folder)}
        return self._answer(request, None)

    def _answer(self, request, disaster):
        request = {**request, "disaster": disaster and vars(disaster)}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return Ended(**json.loads(self._server.stdout.readline()), disaster=disaster)

    def each(self, kinds=KINDS, count=None, seed=0):
        """Up to `count` runs of each kind; without it, a run for every step."""
        self.restore()
        steps, choose = self.run().steps, random.Random(seed)
        assert steps, "the command writes nothing below the folder"
        for kind in kinds:
            possible = []
            for step, (what, path) in enumerate(steps):
                if kind == "kill":
                    possible.append(Disaster(kind, step))
                takes_room = what == "open" and not path.endswith(".lock")
                if takes_room or (kind, what) == ("full", "os.mkdir"):
                    possible.append(Disaster(kind, step, choose.choice([0, 1, 20, 150, 1000])))
            for disaster in choose.sample(possible, min(count or len(possible), len(possible))):
                self.restore()
                yield self.run(disaster)

    def survivors(self, patience=5):
        """The processes that the runs started and that have not ended."""
        deadline = time.monotonic() + patience
        while (found := list(self._descendants())) and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def _descendants(self):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != self._server.pid and process.environ().get(_MARK) == self._mark:
                    yield process


def _step_of(event, arguments, folder):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        path = arguments[0]
    elif event in _CHANGES:
        path = arguments[0]
        if event in ("os.remove", "os.rmdir") and arguments[1] >= 0:
            path = Path(f"/proc/self/fd/{arguments[1]}").readlink() / os.fsdecode(path)
        elif event in ("os.rename", "os.link", "os.symlink"):
            path = arguments[1]
    else:
        return None
    if isinstance(path, int):
        return None
    path = Path(os.fsdecode(path)).absolute()
    if event in ("open", "os.mkdir") and path.is_dir():  # it changes nothing
        return None
    return [event, str(path.relative_to(folder))] if path.is_relative_to(folder) else None


def _watch(folder, disaster, log):
    steps, process = [], os.getpid()

    def hook(event, arguments):
        if os.getpid() != process or not (step := _step_of(event, arguments, folder)):
            return
        steps.append(step)
        os.write(log, f"\0{json.dumps(step)}\0".encode())
        if disaster is None or len(steps) <= disaster.step:
            return
        if disaster.room is None:
            os.kill(process, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (disaster.room, disaster.room))
        if disaster.kind == "full" and event == "os.mkdir":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arguments[0]))

    if disaster and disaster.kind == "kill":
        # Like SIGKILL, this lets no Python run, and it comes in the middle of a write.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    sys.addaudithook(hook)


def _command(request, output):
    """Runs in the fork, and returns its exit status."""
    os.chdir(request["folder"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    disaster = request["disaster"] and Disaster(**request["disaster"])
    _watch(Path(request["folder"]), disaster, output)
    try:
        if request["code"]:
            exec(request["code"], {})
        else:
            sys.argv = ["opspec", *request["arguments"]]
            importlib.import_module("opspec.cli").main()
    except SystemExit as ended:
        return int(ended.code or 0)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def _outcome(request):
    # A pipe, since the limit on file size would cut a file.
    reader, writer = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            status = _command(request, writer)
        finally:
            os._exit(status)
    os.close(writer)
    os.set_blocking(reader, False)  # a process that outlives the command may hold it open
    received, ended = b"", 0
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        while not ended:
            time.sleep(0.002)
            ended, status = os.waitpid(child, os.WNOHANG)
            received += pipe.readall() or b""
    parts = received.decode(errors="replace").split("\0")
    return {
        "status": os.waitstatus_to_exitcode(status),
        "output": "".join(parts[::2]),
        "steps": list(map(json.loads, parts[1::2])),
    }


if __name__ == "__main__":
    for name in ("opspec.cli", *sys.argv[1:]):
        importlib.import_module(name)
    gc.freeze()  # or each fork goes through all of that again
    for line in sys.stdin:
        print(json.dumps(_outcome(json.loads(line))), flush=True)
