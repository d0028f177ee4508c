"""Model-written requests for JSON, of many shapes."""


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _list(items, most=3, **more):
    return {"type": "array", "items": items, "maxItems": most} | more


_WORD = {"type": "string", "maxLength": 20}
_DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
SCHEMAS = {
    "Ada Lovelace was 36. Give her name and age.": _object(
        name=_WORD, age={"type": "integer", "maximum": 150, "minimum": 0}
    ),
    "Is 'What a fine day' happy or sad?": _object(mood={"enum": ["happy", "sad", None]}, is_sure={"type": "boolean"}),
    "List some fruits.": _list(_WORD, minItems=2),
    "Give a price for a cup of tea.": _object(price={"type": "number", "exclusiveMinimum": 0, "maximum": 99.5}),
    "Make up a product code and its date.": _object(
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"}, day={"type": "string", "format": "date"}
    ),
    "Describe a cat or a dog.": {
        "oneOf": [_object(kind={"const": "cat"}, lives=_DIGIT), _object(kind={"const": "dog"}, tricks=_list(_WORD))]
    },
    "Draw a small family tree.": {
        "$defs": {"person": _object(name=_WORD, children=_list({"$ref": "#/$defs/person"}, most=1))},
        "$ref": "#/$defs/person",
    },
    "Give a point and its label.": {
        "type": "array",
        "prefixItems": [_DIGIT, _DIGIT, _WORD],
        "items": False,
        "minItems": 3,
    },
    "Count three colours.": {"type": "object", "additionalProperties": _DIGIT, "maxProperties": 3},
    "Greet a café's guest, with a quotation.": _object(
        **{'the "greeting"': {"type": "string"}, "größe": {"anyOf": [{"type": "null"}, _DIGIT | {"multipleOf": 3}]}}
    ),
}


def asking_for(schema, question="Hello"):
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return {"messages": [{"role": "user", "content": question}], "response_format": response_format}
