"""Compiles functions, many to a module, and never lets a batch change a verdict."""

import contextlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence

from opspec.iree.cache import Cache, Module, digest_of, function_name
from opspec.iree.processes import Processes, death
from opspec.iree.targets import Target, host_cpu
from opspec.iree.toolchain import Toolchain
from opspec.outcome import Failure
from opspec_lowering.module import batched

_DIAGNOSTIC_LINES = 8


class Rejected(Failure):
    """The compiler failed. `log` is all that it printed."""

    def __init__(self, code: int, log: str) -> None:
        if code < 0 or "Stack dump" in log or "LLVM ERROR" in log:
            super().__init__(
                "crash", "compile", f"iree-compile {death(code)}\n{_crash_site(log)}".strip()
            )
        else:
            super().__init__("compile_error", "compile", _diagnostics(log))
        self.log = log


class Compiler:
    def __init__(
        self, toolchain: Toolchain, cache: Cache, processes: Processes, timeout: float
    ) -> None:
        self._toolchain = toolchain
        self._cache = cache
        self._processes = processes
        self._timeout = timeout
        self.threaded = True
        self.compiled = 0  # functions, for whoever checks that none is compiled twice

    def key(self, function: str, target: Target) -> str:
        """`function` is without locations, so that a spec's lines may move."""
        host = (
            host_cpu("flags|Features")
            if any(flag.endswith("=host") for flag in target.flags)
            else ""
        )
        recipe = repr((self._toolchain.identity, target.flags, host))
        return digest_of((recipe + function).encode())

    def together(self, functions: Mapping[str, str], target: Target) -> dict[str, Module]:
        """By key, the modules of those functions that are cached or compile in a batch."""
        found: dict[str, Module] = {}
        for wait in (False, True):  # first what nobody else is compiling, then what they left
            with contextlib.ExitStack() as held:
                wanted = sorted(key for key in functions if key not in found)
                ours: dict[str, str] = {}
                for key in wanted:
                    module = self._cache.get(key)
                    if not module and not self._fails(key) and self._cache.claim(key, held, wait):
                        module = self._cache.get(key)  # it may have come while we waited
                        ours |= {} if module else {key: functions[key]}
                    if module:
                        found[key] = module
                found |= self._batch(ours, target)
        return found

    def alone(self, key: str, function: Callable[[], str], target: Target) -> Module:
        """A module of this function only. Raises Failure."""
        with contextlib.ExitStack() as held:
            self._cache.claim(key, held, wait=True)
            module = self._cache.get(key)
            if module is None or not module.is_alone:
                try:
                    data = self.compile(function(), target)
                except Failure:
                    self._cache.put_note(f"{key}.fails", "yes")
                    raise
                self.compiled += 1
                module = Module(data, digest_of(data))
                self._cache.put({key: module})
        return module

    def compile(self, text: str, target: Target) -> bytes:
        command = [str(self._toolchain.require_compiler()), "-", *target.flags]
        command += ["--mlir-disable-threading"] * (not self.threaded)
        done = self._processes.run(command, self._timeout, "compile", text.encode())
        if done.returncode or not done.stdout:
            raise Rejected(done.returncode, done.stderr.decode(errors="replace"))
        return done.stdout

    def _fails(self, key: str) -> bool:
        """Only keeps a case out of batches: it is still compiled, alone, in every run."""
        return self._cache.note(f"{key}.fails") is not None

    def _batch(self, functions: Mapping[str, str], target: Target) -> dict[str, Module]:
        keys, texts = list(functions), list(functions.values())
        if len(keys) < 2:
            return {}
        try:
            data = self.compile(batched(texts, [function_name(key) for key in keys]), target)
        except Rejected as rejection:
            blamed = _blamed(rejection.log, keys, texts)
            for key in blamed:
                self._cache.put_note(f"{key}.fails", "yes")
            half = len(keys) // 2
            parts = (
                [[key for key in keys if key not in blamed]]
                if blamed
                else [keys[:half], keys[half:]]
            )
            retried = (self._batch({key: functions[key] for key in part}, target) for part in parts)
            return {key: module for each in retried for key, module in each.items()}
        except Failure:  # a hang, and halving would wait for it again at each step
            return {}
        self.compiled += len(keys)
        digest = digest_of(data)
        modules = {key: Module(data, digest, function_name(key)) for key in keys}
        self._cache.put(modules)
        return modules


def _blamed(log: str, keys: Sequence[str], texts: Sequence[str]) -> set[str]:
    """The functions of a batch that the errors point into."""
    ends = list(itertools.accumulate(text.count("\n") for text in texts))
    lines = {int(line) for line in re.findall(r"^<stdin>:(\d+):\d+: error", log, re.M)} - {0}
    blamed = {next((k for k, end in zip(keys, ends, strict=True) if n <= end), "") for n in lines}
    # A failure to link is reported at the first function, whichever one caused it.
    return set() if "failed to serialize" in log else blamed - {""}


def _diagnostics(log: str) -> str:
    """The errors without the dumps of IR, those at a line of the spec first."""
    lines = [line.strip() for line in log.splitlines()]
    errors = [line for line in lines if re.search(r"(^|: )error: ", line)]
    errors.sort(key=lambda line: line.startswith(("<unknown>", "<stdin>")))
    shown = dict.fromkeys(
        line[:300].removeprefix("<unknown>:0: ") for line in errors or lines if line
    )
    return "\n".join(list(shown)[:_DIAGNOSTIC_LINES]) or "iree-compile failed and printed nothing"


def _crash_site(log: str) -> str:
    telling = re.findall(r"^.*(?:LLVM ERROR|Assertion|UNREACHABLE|error:).*", log, re.M)
    frames = re.findall(r"^ *#\d+ 0x\w+ (\S.*?)(?: \(/.*)?$", log, re.M)
    # The signal handler's frames and libc's nameless ones are the same in every crash.
    named = [frame for frame in frames[3:] if not frame.startswith("(")]
    return "\n".join(line[:200] for line in (telling or named)[:4])
