"""Records that are read from users' files."""

from typing import Any, ClassVar

import pydantic

from opspec_lowering.graph.errors import suggestion


class Model(pydantic.BaseModel):
    """The base of each file format's records."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True)
    # For a key that belongs in another file, in the singular: where to put it.
    misplaced: ClassVar[dict[str, str]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data.keys() - cls.model_fields.keys():
            known = ", ".join(cls.model_fields)
            hint = suggestion(key, cls.model_fields) or f"; the keys are {known}"
            hint = cls.misplaced.get(key.lower().removesuffix("s"), hint)
            raise UnknownKey(key, f"unknown key '{key}'{hint}")
        return {key: value for key, value in data.items() if value is not None}


class UnknownKey(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key
