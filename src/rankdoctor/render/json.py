"""The report as JSON, and its schema."""

import json

import msgspec

from rankdoctor.model.report import Report


def to_json(report: msgspec.Struct) -> str:
    # The standard library escapes path bytes that are not valid text, whereas msgspec rejects them.
    return json.dumps(msgspec.to_builtins(report), indent=2)


def schema() -> str:
    """Return the text of `report.schema.json`. Every field is always written, so every field is required."""
    document = msgspec.json.schema(Report)
    del document["$defs"]["Private"], document["$defs"]["Report"]["properties"]["private"]
    for definition in document["$defs"].values():
        definition["required"] = list(definition["properties"])
        for field in definition["properties"].values():
            field.pop("default", None)
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **document}, indent=2) + "\n"
