"""The JSON Schemas of the two files, for editors.

They describe a file as it is written, and accept all that the loader does. The rules for a
value's text stay with the loader, which can say what is wrong with it.
"""

import contextlib
import json
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from cluster.spec import fields
from cluster.spec.config import Config
from cluster.spec.fields import Model
from cluster.spec.parse import SPARE_PREFIX
from cluster.spec.versions import Versions

CONFIG_SCHEMA, VERSIONS_SCHEMA = "config.schema.json", "versions.schema.json"

# The newest that every editor's YAML support knows.
_DIALECT = "http://json-schema.org/draft-07/schema#"
_UNITS = (("GiB", 1024), ("GiB", 1), ("MiB", 1), ("h", 3600), ("m", 60), ("s", 1))


def schema_files() -> dict[str, str]:
    return {
        name: json.dumps(schema_of(model), indent=2) + "\n"
        for name, model in ((CONFIG_SCHEMA, Config), (VERSIONS_SCHEMA, Versions))
    }


def schema_of(model: type[Model]) -> JsonSchemaValue:
    schema = model.model_json_schema(schema_generator=_AsWritten)
    spare = {f"^{SPARE_PREFIX}": {"description": "Ignored: a place for YAML anchors."}}
    return {"$schema": _DIALECT, **schema, "patternProperties": spare}


def written_default(field: FieldInfo) -> Any:
    """The default as a file would give it, like `4GiB` for 4096. None if it is empty."""
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if default in (None, (), {}) or isinstance(default, Model):
        return None
    if type(default) is int and field.metadata:
        adapter = TypeAdapter[Any](field.rebuild_annotation())
        for text in (f"{default // size}{unit}" for unit, size in _UNITS):
            with contextlib.suppress(ValidationError):
                if adapter.validate_python(text) == default:
                    return text
    return json.loads(json.dumps(default, default=str))


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """Any optional key may be left empty, and so may a mapping that needs no key."""
        described = super().model_schema(schema)
        described.pop("description", None)
        for key, field in schema["cls"].by_key().items():
            value = described["properties"][key]
            description = value.pop("description", field.description)
            value = value if field.is_required() else _or_empty(value)
            default = written_default(field)
            described["properties"][key] = (
                {"description": description}
                | value
                | ({} if default is None else {"default": default})
            )
        # A model that reads its own input takes one value as short for a mapping.
        if _readers(schema["cls"]) - _readers(Model):
            described["type"] = ["object", "string"]
        return described if described.get("required") else _or_empty(described)

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "additionalProperties": values}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        quoted = {"type": ["integer", "string"], "pattern": r"^\s*[-+]?[0-9_]+(\.0*)?\s*$"}
        return super().int_schema(schema) | quoted

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["boolean", "string", "integer"], "examples": [True, False]}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean"]}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        read = schema["function"]["function"]
        if read.__qualname__.startswith(f"{fields.from_text.__name__}."):
            return self.str_schema(schema)
        inner = self.generate_inner(schema["schema"])
        if read.__name__.endswith("one_or_more"):
            return {"anyOf": [inner["items"], inner]}
        is_models_own = isinstance(getattr(read, "__self__", None), type)
        # What any other reader takes is not known, so nothing is marked as wrong.
        return inner if is_models_own or not inner else {"anyOf": [inner, {}]}


def _readers(model: type[Model]) -> set[str]:
    validators = model.__pydantic_decorators__.model_validators
    return {name for name, validator in validators.items() if validator.info.mode == "before"}


def _or_empty(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "type" not in schema or "enum" in schema or "const" in schema:
        return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
    types = schema["type"]
    return schema | {"type": [*(types if isinstance(types, list) else [types]), "null"]}
