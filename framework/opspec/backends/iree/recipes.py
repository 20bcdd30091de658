"""All that decides what a function compiles to, besides the function: the cache goes by it."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from opspec.backends.host import read_cpu_info
from opspec.backends.iree.toolchain import Toolchain
from opspec.base.cache import digest_bytes

# What these do is not in the module, so a cached module is no substitute.
_WRITING = re.compile(
    r"dump|print-|reproducer|source-listing|keep-linker|save-temps|output-(file|path)"
    r"|(export|splat)-parameters|parameter-(export|splat)$|remarks-output"
)
# Nobody can say what another program reads, or a plugin, or the system's linker.
_RUNNING = re.compile(r"executables-with|ptxas|load-plugin|linker-path|link-(embedded|static)")
# Elsewhere a word such as `cuda` is a value, even if a folder has that name.
_TAKING_FOLDERS = re.compile(r"dir|path|from|file|librar|pipeline")
# Past these, reading the files would cost more than the compile that it saves.
_MOST_FILES = 2_000
_MOST_BYTES = 256 << 20


def digest_recipe(toolchain: Toolchain, flags: Sequence[str]) -> str | None:
    """A digest of the compiler, the flags and the files that they name, as these are now.

    None if what these flags give must not come from the cache.
    """
    words = expand_flag_files(flags)
    if any(writes_files(word) or _RUNNING.search(flag_name(word)) for word in words):
        return None
    # WebAssembly has a linker of its own.
    if (identity := toolchain.identity) is None or any("=wasm" in word for word in words):
        return None
    try:
        contents = _digest_contents(find_named_paths(words))
    except OSError:
        return None
    for_host = any(word.rpartition("=")[2] in ("host", "native") for word in words)
    host = read_cpu_info("flags|Features") if for_host else ""
    parts = identity, words, host, contents
    return None if contents is None else digest_bytes(repr(parts).encode())


def flag_name(word: str) -> str:
    """A flag without its dashes and its value. Empty for a word that is a value."""
    return word.partition("=")[0].lstrip("-") if word.startswith("-") else ""


def writes_files(word: str) -> bool:
    return bool(_WRITING.search(flag_name(word)))


def expand_flag_files(flags: Sequence[str], within: Sequence[str] = ()) -> list[str]:
    """Replaces each `@FILE` by the flags in that file. One that cannot be read stays."""
    words = []
    for flag in flags:
        if not flag.startswith("@") or flag in within:
            words.append(flag)
            continue
        try:
            inner = shlex.split(Path(flag[1:]).read_text("utf-8-sig", "surrogateescape"))
        except (OSError, ValueError):
            words.append(flag)
        else:
            words += expand_flag_files(inner, [*within, flag])
    return words


def find_named_paths(words: Sequence[str]) -> list[Path]:
    """The files and folders that exist and that any part of a flag's value could mean."""
    paths, name = [], ""
    for word in words:
        name = flag_name(word) or name  # a value may be the word after its flag
        value = word.partition("=")[2] if flag_name(word) else word
        # As a whole; in `a,b`, `name=file` or `file@symbol`; and in a pass's options.
        parts = [value, *re.split(r"[,=@]", value), *re.split(r"""[,=@;:\s(){}\[\]"']""", value)]
        for part in filter(None, dict.fromkeys(parts)):
            may_be_folder = "/" in part or _TAKING_FOLDERS.search(name)
            # Unlike Path's, these take a name that is too long for one that is not there.
            if os.path.isfile(part) or (may_be_folder and os.path.isdir(part)):  # noqa: PTH112, PTH113
                paths.append(Path(part))
    return paths


def _digest_contents(paths: Sequence[Path]) -> list[tuple[str, str]] | None:
    digests: list[tuple[str, str]] = []
    size = 0
    for path in (each for named in paths for each in _walk_tree(named)):
        digest = ""
        size += path.stat().st_size if path.is_file() else 0
        if len(digests) >= _MOST_FILES or size > _MOST_BYTES:
            return None
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        digests.append((str(path), digest))
    return digests


def _walk_tree(path: Path) -> Iterator[Path]:
    """Through links, as the compiler would go."""
    yield path
    for inner in sorted(path.iterdir()) if path.is_dir() else ():
        yield from _walk_tree(inner)
