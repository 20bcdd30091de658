"""Records that are read from users' files.

They are dataclasses, which pydantic's engine checks. Its own models would do the same, but to
import them takes a quarter of the time of `opspec check`.
"""

import copy
import dataclasses
import types
import typing
from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Literal, Self, dataclass_transform

from pydantic_core import PydanticKnownError, SchemaValidator, core_schema

from opspec_lowering.graph.errors import suggestion

_PLAIN = {str: "str", int: "int", float: "float", bool: "bool", Any: "any"}
_LIMITS = ("ge", "allow_inf_nan")


def key(default: Any, description: str | None = None, **limits: object) -> Any:
    """A field, with what the JSON Schema says of it."""
    facts = {"description": description, "json_schema_extra": {"default": default}} | limits
    return dataclasses.field(default_factory=partial(copy.copy, default), metadata=facts)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Model:
    """The base of each file format's records. In `Annotated[T, f]`, f gets the checked T."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    __pydantic_config__: ClassVar = {"extra": "forbid"}  # for the JSON Schema
    # For a key that belongs in another file, in the singular: where to put it.
    misplaced: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def of(cls, data: object) -> Self:
        """Raises pydantic's ValidationError."""
        model: Any = cls
        record: Self = _validator(model).validate_python(data)
        return record


class UnknownKey(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@cache
def _validator(model: Any) -> SchemaValidator:
    return SchemaValidator(_schema(model, {}))


def _schema(kind: Any, limits: Mapping[str, object]) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in _PLAIN:
        return {"type": _PLAIN[kind], **limits}
    if origin is Literal:
        return core_schema.literal_schema(list(parts))
    if origin is Annotated:
        return core_schema.no_info_after_validator_function(parts[1], _schema(parts[0], limits))
    if origin is None:
        return _record_schema(kind)
    # None needs no schema: a key with no value counts as absent.
    inner = [_schema(each, limits) for each in parts if each is not types.NoneType]
    if origin in (list, dict):
        return (core_schema.list_schema if origin is list else core_schema.dict_schema)(*inner)
    return core_schema.union_schema(inner) if inner[1:] else inner[0]


def _record_schema(model: type[Model]) -> Any:
    fields = {}
    for each in dataclasses.fields(model):
        limits = {name: each.metadata[name] for name in _LIMITS if name in each.metadata}
        is_required = each.default is each.default_factory is dataclasses.MISSING
        fields[each.name] = core_schema.typed_dict_field(
            _schema(each.type, limits), required=is_required
        )
    checked = core_schema.no_info_before_validator_function(
        partial(_known_keys, model, list(fields)), core_schema.typed_dict_schema(fields)
    )
    return core_schema.no_info_after_validator_function(lambda given: model(**given), checked)


def _known_keys(model: type[Model], known: list[str], data: Any) -> Any:
    if not isinstance(data, dict):
        raise PydanticKnownError("model_type", {"class_name": model.__name__})
    for name in (each for each in data if each not in known):
        hint = suggestion(name, known) or f"; the keys are {', '.join(known)}"
        hint = model.misplaced.get(name.lower().removesuffix("s"), hint)
        raise UnknownKey(name, f"unknown key '{name}'{hint}")
    return {name: value for name, value in data.items() if value is not None}
