"""Prints a pin for the lowest version that pyproject.toml allows of each dependency."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
optional = project["optional-dependencies"]
del optional["torch"], optional["jax"]  # too large to install twice
extras = [line for extra in optional.values() for line in extra]
for line in project["dependencies"] + extras:
    requirement = Requirement(line)
    floors = [each.version for each in requirement.specifier if each.operator == ">="]
    if floors:  # for one that admits a release's nightlies, that release
        print(f"{requirement.name}=={Version(floors[0]).base_version}")
    elif line not in extras:
        raise SystemExit(f"pyproject.toml: {line} needs a lowest version")
