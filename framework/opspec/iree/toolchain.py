"""Which IREE: the installed packages, another release, or a developer's build."""

import hashlib
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import filelock

from opspec.errors import OpspecError
from opspec.iree.cache import Cache, cache_folder, digest_of

_COMPILER = "compiler/_mlir_libs/iree-compile"
_RUNNER = "_runtime_libs/iree-run-module"


@dataclass(frozen=True)
class Toolchain:
    compiler: Path | None  # None where only the runtime is installed
    runner: Path
    # What `--iree` was given. Without it, modules run through the installed Python runtime.
    choice: str | None = None

    def require_compiler(self) -> Path:
        if self.compiler is None:
            raise OpspecError("IREE's compiler is missing: pip install iree-base-compiler")
        return self.compiler

    @cached_property
    def identity(self) -> str:
        """A digest of the compiler's code, so that a rebuilt compiler is another compiler."""
        compiler = self.require_compiler().resolve()
        folders = (compiler.parent, compiler.parent.parent / "lib")
        files = [compiler, *sorted(f for each in folders for f in each.glob("*IREECompiler.*"))]
        stamp = digest_of(
            repr([(f, f.stat().st_size, f.stat().st_mtime_ns) for f in files]).encode()
        )
        notes = Cache(cache_folder())
        if known := notes.note(stamp):
            return known
        digests = []
        for path in files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        notes.put_note(stamp, identity := digest_of(b"".join(digests)))
        return identity

    @cached_property
    def version(self) -> str:
        """Such as 3.14.0, or `unknown` for a build that does not say."""
        if self.compiler is None:
            text = (self.runner.parent / "version.py").read_text()
        else:
            text = self._asked("--version")
        match = re.search(r'(?:compiler version |VERSION = ")(\d+\.\d+\.\d+)', text)
        return match[1] if match else "unknown"

    def has_flag(self, flag: str) -> bool:
        """Flags are renamed between releases, and a developer's build has no number to go by."""
        return self.choice is None or bool(re.search(rf"{flag}\b(?!-)", self._help))

    @cached_property
    def _help(self) -> str:
        return self._asked("--help-hidden")

    def _asked(self, option: str) -> str:
        notes, key = Cache(cache_folder()), self.identity + option
        text = notes.note(key)
        if text is None:
            try:
                done = subprocess.run(
                    [self.require_compiler(), option], capture_output=True, timeout=60
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise OpspecError(f"cannot run {self.compiler}: {error}") from None
            text = done.stdout.decode(errors="replace")
            if done.returncode == 0:
                notes.put_note(key, text)
        return text


def find_toolchain(choice: str | None = None) -> Toolchain:
    if choice is None:
        return _installed()
    if re.fullmatch(r"\d+\.\d+(\.\d+(rc\d+)?)?", choice) and not Path(choice).is_dir():
        release = choice + ".0" * (choice.count(".") == 1)
        if int(release.split(".")[0]) < 3:
            raise OpspecError(f"--iree takes releases from 3.0 on, got {choice}")
        return _in_folder(_fetched(release), release)
    return _in_folder(Path(choice).expanduser().absolute(), choice)


@cache
def _installed() -> Toolchain:
    package = importlib.util.find_spec("iree")
    folders = [Path(each) for each in package.submodule_search_locations or ()] if package else []
    runner = _first([folder / _RUNNER for folder in folders])
    if runner is None:
        raise OpspecError("IREE's runtime is missing: pip install iree-base-runtime")
    return Toolchain(_first([folder / _COMPILER for folder in folders]), runner)


def _first(candidates: list[Path]) -> Path | None:
    return next((path for path in candidates if path.is_file()), None)


def _in_folder(folder: Path, choice: str) -> Toolchain:
    def tool(packaged: str) -> Path:
        name = Path(packaged).name
        # A wheel's own programs first: the scripts in its bin/ would run our IREE instead.
        wheels = [folder / "iree", *folder.glob("lib/python*/site-packages/iree")]
        places = [each / packaged for each in wheels]
        found = _first(places + [folder / inner / name for inner in ("", "tools", "bin")])
        if found is None:
            raise OpspecError(
                f"--iree takes a release such as 3.10.0 or a folder; there is no {name} in {folder}"
            )
        return found

    return Toolchain(tool(_COMPILER), tool(_RUNNER), choice)


def _fetched(release: str) -> Path:
    folder = cache_folder() / "iree" / release
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                _install(release, folder)
    except OSError as error:
        raise OpspecError(f"cannot install IREE {release} into {folder}: {error}") from None
    return folder


def _install(release: str, folder: Path) -> None:
    print(f"opspec: installing IREE {release} into {folder}", file=sys.stderr)
    partial = Path(tempfile.mkdtemp(dir=folder.parent))
    packages = [f"iree-base-{part}=={release}" for part in ("compiler", "runtime")]
    # Only the programs are used, so the wheels need not be for this Python.
    options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--python-version=3.11"]
    command = [sys.executable, "-m", "pip", "install", *options, f"--target={partial}", *packages]
    try:
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            lines = done.stderr.strip().splitlines()
            why = "\n".join([line for line in lines if line.startswith("ERROR")] or lines[-3:])
            raise OpspecError(f"cannot install IREE {release}:\n{why}")
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
