"""`--html specs/a.yaml`, with the report's name left out, must not cost the spec."""

from pathlib import Path

from opspec.errors import OpspecError

# What stands near the start of each kind of report.
MARKS = {
    "html": "<title>opspec: ",
    "json": '"opspec-results"',
    "markdown": "<!-- opspec compare -->",
}


def is_stream(path: Path) -> bool:
    """Such as a pipe, or /dev/stdout, which may lead to a log file."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


def require_replaceable(path: Path, kind: str, option: str) -> None:
    if path.is_dir():
        raise OpspecError(f"{option} takes the name of a file, and {path} is a folder")
    is_page = kind == "html" and path.suffix.lower() in (".html", ".htm")
    if is_page or is_stream(path) or not path.exists():
        return
    with path.open("rb") as file:
        start = file.read(2048)
    if start.strip() and MARKS[kind].encode() not in start:
        raise OpspecError(f"{option}: {path} is not a report, so it is left alone")
