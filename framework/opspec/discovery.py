"""Tells specs and exports from other files. Every pytest run imports this, so it stays light."""

from pathlib import Path


def is_export(folder: Path) -> bool:
    return (folder / "manifest.json").is_file() and (folder / "run_module_io_flags.txt").is_file()


def is_spec_file(path: Path) -> bool:
    """An export's own copy of its spec does not count, unless it is asked for by name."""
    return is_yaml(path) and not (path.name == "spec.yaml" and is_export(path.parent))


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.name != "known-failures.yaml"
