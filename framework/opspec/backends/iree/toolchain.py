"""Which IREE: the installed packages, another release, or a developer's build."""

import importlib.metadata
import importlib.util
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from opspec.backends.iree.identity import identify_compiler
from opspec.backends.processes import run_tool
from opspec.backends.releases import IREE
from opspec.base.cache import Cache, find_cache_folder
from opspec.errors import OpspecError

_COMPILER = "compiler/_mlir_libs/iree-compile"
_RUNNER = "_runtime_libs/iree-run-module"
NEWEST_TESTED = Version("3.14.0")
_NIGHTLIES = "https://iree.dev/pip-release-links.html"


@dataclass(frozen=True)
class Toolchain:
    """The paths of one IREE's iree-compile and iree-run-module."""

    compiler: Path | None  # None where only the runtime is installed
    runner: Path
    # What `--iree` was given. Without it, modules run through the installed Python runtime.
    choice: str | None = None

    def require_compiler(self) -> Path:
        if self.compiler is None:
            raise OpspecError("IREE's compiler is missing: pip install iree-base-compiler")
        return self.compiler

    @property
    def identity(self) -> str | None:
        """What the cache knows the compiler by; None if nothing of this one may be cached."""
        return identify_compiler(self.require_compiler())

    @cached_property
    def version(self) -> str:
        """Three numbers such as 3.14.0, for a nightly too, or `unknown` for a build without."""
        if self.compiler is None:
            text = (self.runner.parent / "version.py").read_text()
        else:
            text = self._ask_compiler("--version")
        match = re.search(r'(?:compiler version |VERSION = ")(\d+\.\d+\.\d+)', text)
        return match[1] if match else "unknown"

    @cached_property
    def release(self) -> Version | None:
        """Its package's version, such as 3.15.0rc20261201. None for a build that is no package.

        The programs cannot tell: a release calls itself by the nightly that it was made from.
        """
        program, part = (self.compiler, "compiler") if self.compiler else (self.runner, "runtime")
        folders = [str(each.parent) for each in program.parents if each.name == "iree"][:1]
        packages = importlib.metadata.distributions(name=f"iree-base-{part}", path=folders)
        return next((parse_version(package.version) for package in packages), None)

    @property
    def untested(self) -> str:
        """A sentence for the user if opspec has not been tested with this IREE, else empty."""
        release = self.release
        if release and release <= NEWEST_TESTED and str(release) == release.base_version:
            return ""
        which = f"IREE {release}" if release else "this build of IREE"
        return f"{which} is untested: opspec is tested with the releases up to {NEWEST_TESTED}"

    def has_flag(self, flag: str) -> bool:
        """Flags are renamed between releases, and a developer's build has no number to go by."""
        if self.compiler is None or (self.choice is None and not self.untested):
            return True
        return bool(re.search(rf"{flag}\b(?!-)", self._help))

    @cached_property
    def _help(self) -> str:
        return self._ask_compiler("--help-hidden")

    def _ask_compiler(self, option: str) -> str:
        notes, identity = Cache(find_cache_folder()), self.identity
        if identity and (known := notes.note(identity + option)) is not None:
            return known
        done = run_tool([self.require_compiler(), option])
        text = done.stdout.decode(errors="replace")
        if identity and done.returncode == 0:
            notes.put_note(identity + option, text)
        return text


def parse_version(text: str) -> Version | None:
    """A version with three numbers, so that 3.10 is spelt as 3.10.0 is. None for other text."""
    try:
        version = Version(text)
    except InvalidVersion:
        return None
    rest = str(version).removeprefix(version.base_version)
    return Version(f"{version.major}.{version.minor}.{version.micro}{rest}")


def parse_release(choice: str) -> Version | None:
    """The release that a value of --iree names. None if it names a folder."""
    return parse_version(choice) if "." in choice and not Path(choice).is_dir() else None


def find_toolchain(choice: str | None = None) -> Toolchain:
    if choice is None:
        return _find_installed()
    if release := parse_release(choice):
        if release.major < 3:
            raise OpspecError(f"--iree takes releases from 3.0 on, got {choice}")
        return _find_in_folder(_fetch_release(release), str(release))
    return _find_in_folder(Path(choice).expanduser().absolute(), choice)


@cache
def _find_installed() -> Toolchain:
    package = importlib.util.find_spec("iree")
    folders = [Path(each) for each in package.submodule_search_locations or ()] if package else []
    runner = _find_first_file([folder / _RUNNER for folder in folders])
    if runner is None:
        raise OpspecError("IREE's runtime is missing: pip install iree-base-runtime")
    return Toolchain(_find_first_file([folder / _COMPILER for folder in folders]), runner)


def _find_first_file(candidates: list[Path]) -> Path | None:
    return next((path for path in candidates if path.is_file()), None)


def _find_in_folder(folder: Path, choice: str) -> Toolchain:
    def tool(packaged: str) -> Path:
        name = Path(packaged).name
        # A wheel's own programs first: the scripts in its bin/ would run our IREE instead.
        wheels = [folder / "iree", *folder.glob("lib/python*/site-packages/iree")]
        places = [each / packaged for each in wheels]
        found = _find_first_file(places + [folder / inner / name for inner in ("", "tools", "bin")])
        if found is None:
            raise OpspecError(
                f"--iree takes a release such as 3.10.0 or a folder; there is no {name} in {folder}"
            )
        return found

    return Toolchain(tool(_COMPILER), tool(_RUNNER), choice)


def _fetch_release(release: Version) -> Path:
    packages = [f"iree-base-{part}=={release}" for part in ("compiler", "runtime")]
    hint = f"pip finds IREE's nightlies with PIP_FIND_LINKS={_NIGHTLIES}"
    # Only the programs are used, so the wheels need not be for this Python.
    options = ["--python-version=3.11"]
    return IREE.fetch_release(
        str(release), packages, options, hint if release.is_prerelease else ""
    )
