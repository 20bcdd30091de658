"""The base of the records that are read from users' YAML and TOML files."""

from typing import Any, ClassVar

import pydantic

from opspec_lowering.graph.errors import suggestion


class UnknownKey(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Model(pydantic.BaseModel):
    """Refuses an unknown key with a suggestion, and takes a key with no value as absent."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)
    # For a key that belongs in another file, in the singular: where to put it.
    misplaced: ClassVar[dict[str, str]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = list(cls.model_fields)
        for name in (each for each in data if each not in known):
            hint = suggestion(name, known) or f"; the keys are {', '.join(known)}"
            hint = cls.misplaced.get(name.lower().removesuffix("s"), hint)
            raise UnknownKey(name, f"unknown key '{name}'{hint}")
        return {name: value for name, value in data.items() if value is not None}
