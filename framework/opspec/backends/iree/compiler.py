"""Compiles functions, many to a module, and never lets a batch change a verdict."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opspec.backends.failure import Failure
from opspec.backends.iree.diagnostics import CompilerRejection
from opspec.backends.iree.grouping import build_batch, may_share_functions
from opspec.backends.iree.recipes import digest_recipe
from opspec.backends.iree.toolchain import Toolchain
from opspec.backends.protocol import Resources, Target
from opspec.base.cache import Cache, Module, digest_bytes
from opspec.base.guards import copy_environment
from opspec.base.notices import print_notice

_NO_CACHE = Cache(Path(os.devnull))  # nothing can be written there
# With a heap in huge pages, the compiler takes 4% less time.
_FASTER_MALLOC = {"GLIBC_TUNABLES": f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={64 << 20}"}


class Compiler:
    """Runs iree-compile on batches and on single functions, through the cache."""

    def __init__(self, toolchain: Toolchain, resources: Resources) -> None:
        self._toolchain = toolchain
        self._resources = resources
        self._store = resources.cache
        self._timeout = resources.timeout
        self._recipe = functools.cache(functools.partial(digest_recipe, toolchain))
        self._hangs: dict[str, Failure] = {}  # by key, so that no hang is waited for again
        # Another release's modules run through its stock tool, which cannot pass a list.
        self.may_share_functions = not toolchain.choice
        self.compiled = 0  # functions, for whoever checks that none is compiled twice

    def key(self, function: str, target: Target) -> str:
        """The cache's key for a function. Give it no locations, so that a spec's lines may move."""
        return self.make_key(digest_bytes(function.encode()), target)

    def make_key(self, digest: str, target: Target) -> str:
        """The cache's key for a function whose text has this digest."""
        flags = target.flags
        # The stock tool of a release that `--iree` names cannot run every form of a batch.
        made_with = self._recipe(flags) or flags, bool(self._toolchain.choice)
        return digest_bytes(repr((made_with, digest)).encode())

    def compile_together(
        self, functions: Mapping[str, Callable[[], str]], target: Target
    ) -> dict[str, Module]:
        """By key, the modules of those functions that are cached or compile in a batch."""
        found: dict[str, Module] = {}
        store = self._choose_cache(target)
        for wait in (False, True):  # first what nobody else is compiling, then what they left
            with contextlib.ExitStack() as held:
                ours: dict[str, str] = {}
                for key in sorted(functions):
                    module = store.get(key)
                    if (
                        not module
                        and not self._is_known_to_fail(key)
                        and store.claim(key, held, wait)
                    ):
                        module = store.get(key)  # it may have come while we waited
                        ours |= {} if module else {key: functions[key]()}
                    if module:
                        found[key] = module
                found |= self._compile_batch(ours, target)
            done = found | ours if len(ours) > 1 else found
            functions = {key: text for key, text in functions.items() if key not in done}
        return found

    def compile_alone(self, key: str, function: Callable[[], str], target: Target) -> Module:
        """A module of this function only. Raises Failure."""
        store = self._choose_cache(target)
        if (module := store.get(key)) and module.is_alone:
            return module
        with contextlib.ExitStack() as held:
            store.claim(key, held, wait=True)
            module = store.get(key)  # it may have come while we waited
            if module is None or not module.is_alone:
                if key in self._hangs:
                    raise Failure("timeout", "compile", *self._hangs[key].findings)
                try:
                    data = self.compile(function(), target)
                except Failure as failure:
                    self._store.put_note(f"{key}.fails", "yes")
                    if failure.status == "timeout":
                        self._hangs[key] = failure
                    raise
                module = Module(data, digest_bytes(data))
                self._store_modules({key: module}, target)
        return module

    def compile(self, text: str, target: Target) -> bytes:
        return self._compile(text, target.flags, self._timeout)

    def compile_shim(self, text: str) -> bytes:
        """A module of `shims.py`. Raises Failure."""
        made_with = self._recipe(())
        key = digest_bytes(repr((made_with, text)).encode())
        if made_with and (cached := self._store.note(key)):
            return bytes.fromhex(cached)
        command = [str(self._toolchain.require_compiler()), "--compile-mode=vm", "-"]
        done = self._resources.processes.run(command, self._timeout, "compile", text.encode())
        if done.returncode or not done.stdout:
            raise CompilerRejection(done.returncode, done.stderr.decode(errors="replace"))
        if made_with:
            self._store.put_note(key, done.stdout.hex())
        return done.stdout

    def _compile(
        self, text: str, flags: Sequence[str], seconds: float, lenient: bool = False
    ) -> bytes:
        command = [str(self._toolchain.require_compiler()), "-", *flags]
        command += [] if self._resources.threads > 1 else ["--mlir-disable-threading"]
        done = self._resources.processes.run(
            command,
            seconds,
            "compile",
            text.encode(),
            lenient,
            {**_FASTER_MALLOC, **copy_environment()},
        )
        if done.returncode or not done.stdout:
            raise CompilerRejection(done.returncode, done.stderr.decode(errors="replace"))
        return done.stdout

    def _choose_cache(self, target: Target) -> Cache:
        return self._store if self._recipe(target.flags) else _NO_CACHE

    def _store_modules(self, modules: dict[str, Module], target: Target) -> None:
        self.compiled += len(modules)
        # A file that a flag names may have changed since the keys were made.
        if digest_recipe(self._toolchain, target.flags) == self._recipe(target.flags):
            self._choose_cache(target).put(modules)

    def _is_known_to_fail(self, key: str) -> bool:
        """Whether it failed before. That keeps it out of batches, but it is still compiled."""
        return self._store.note(f"{key}.fails") is not None

    def _compile_batch(self, functions: Mapping[str, str], target: Target) -> dict[str, Module]:
        if len(keys := list(functions)) < 2:
            return {}
        is_plain = self.may_share_functions and may_share_functions(target.flags)
        batch = build_batch(functions, target.flags, share_functions=is_plain)
        flags = [*target.flags, *batch.flags]
        # A batch cannot show which case hangs, so the whole timeout is kept for each case alone.
        patience = min(self._timeout * max(len(keys), 64) / 256, 40 + len(keys))
        try:
            data = self._compile("".join(batch.pieces), flags, patience, lenient=True)
        except CompilerRejection as rejection:
            blamed = _find_blamed_functions(rejection.log, keys, batch.pieces)
            for key in blamed:
                self._store.put_note(f"{key}.fails", "yes")
            half = len(keys) // 2
            parts = (
                [[key for key in keys if key not in blamed]]
                if blamed
                else [keys[:half], keys[half:]]
            )
            retried = (
                self._compile_batch({key: functions[key] for key in part}, target) for part in parts
            )
            return {key: module for each in retried for key, module in each.items()}
        except Failure:  # a hang, and halving would wait for it again at each step
            cases = f"{len(keys)} cases for {target.name}"
            print_notice(
                f"iree-compile did not finish {cases} in {patience:g} s, so it gets each alone"
            )
            return {}
        digest = digest_bytes(data)
        modules = {
            key: Module(data, digest, function, key)
            for key, function in zip(keys, batch.functions, strict=True)
        }
        self._store_modules(modules, target)
        return modules


def _find_blamed_functions(log: str, keys: Sequence[str], texts: Sequence[str]) -> set[str]:
    """The functions of a batch that the errors point into."""
    ends = list(itertools.accumulate(text.count("\n") for text in texts))
    lines = {int(line) for line in re.findall(r"^<stdin>:(\d+):\d+: error", log, re.M)} - {0}
    blamed = {next((k for k, end in zip(keys, ends, strict=True) if n <= end), "") for n in lines}
    # A failure to link is reported at the first function, whichever one caused it.
    return set() if "failed to serialize" in log else blamed - {""}
