"""Reads the JSON files that opspec writes, each of which says its format and version."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import pydantic

from opspec.errors import OpspecError

Record = TypeVar("Record", bound=pydantic.BaseModel)
_WRITERS = {
    "opspec-results": "opspec run --json",
    "opspec-bench": "opspec bench --json",
    "opspec-export": "opspec export",
}


def read_json(
    path: Path, model: type[Record], migrate: Callable[[dict[str, Any]], None] = lambda _: None
) -> Record:
    """The model has `format` and `version` as literals. Raises OpspecError.

    `migrate` adds, in place, the keys that the files of an earlier release lack.
    """
    try:
        written = json.loads(path.read_bytes())
        _check_format(path, written, model)
        migrate(written)
        return model.model_validate(written)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
        why = ": ".join(filter(None, [where, first["msg"].removeprefix("Value error, ")]))
        raise OpspecError(f"{path} is damaged: {why}") from None
    except json.JSONDecodeError as error:
        why = error.msg.removesuffix(" at") if error.doc.strip() else "it is empty"
        raise OpspecError(f"{path}:{error.lineno}: it is damaged, or is not JSON: {why}") from None
    except (ValueError, RecursionError) as error:
        raise OpspecError(f"{path} is damaged, or is not JSON: {error}") from None
    except OSError as error:
        raise OpspecError(f"cannot read {path}: {error.strerror}") from None


def _check_format(path: Path, written: object, model: type[pydantic.BaseModel]) -> None:
    (wanted,), versions = (
        get_args(model.model_fields[key].annotation) for key in ("format", "version")
    )
    keys = written if isinstance(written, dict) else {}
    if (found := keys.get("format")) != wanted:
        hint = "; compare times with `opspec bench --compare`" if found == "opspec-bench" else ""
        raise OpspecError(f"{path} is not the output of `{_WRITERS[wanted]}`{hint}")
    if isinstance(version := keys.get("version"), int) and version > max(versions):
        raise OpspecError(
            f"{path} is in format version {version}, and this opspec reads "
            f"{max(versions)}; upgrade opspec"
        )
