"""What a chat may ask of its reply's shape: calls of tools, or JSON. The fields stay as they were sent."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, AliasPath, BaseModel, Field, Json, TypeAdapter, ValidationError, model_validator

from tiltyard.submission.messages import Message
from tiltyard.validation import brief, explain

Schema = dict[str, Any]

MAX_TOOLS = 128
MAX_SCHEMA_CHARACTERS = 100_000  # of a response format, or of all tools together


class Function(BaseModel):
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class _Tool(BaseModel):
    type: Literal["function"]
    function: Function


class _JsonSchema(BaseModel):
    description: str | None = None
    schema_: Schema = Field(alias="schema")


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self


def _as_sent(shape: Any) -> AfterValidator:
    """A template writes the keys in their order, and a provider may know more of them than we do."""
    adapter = TypeAdapter(shape)

    def check(given: Any) -> Any:
        if len(json.dumps(given, ensure_ascii=False)) > MAX_SCHEMA_CHARACTERS:
            raise ValueError(f"is longer than {MAX_SCHEMA_CHARACTERS:,} characters")
        try:
            adapter.validate_python(given)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        return given

    return AfterValidator(check)


@dataclass(frozen=True)
class Structure:
    """The empty one asks for plain text."""

    tools: list[Schema] = field(default_factory=list)  # those that the model reads
    callable: tuple[Function, ...] = ()
    must_call: bool = False
    parallel: bool = True
    schema: Schema | None = None  # of a reply that is no call
    schema_description: str = ""

    @property
    def is_constrained(self) -> bool:
        return self.must_call or self.schema is not None

    @property
    def has_strict_tool(self) -> bool:
        return any(function.strict for function in self.callable)


class StructureFields(BaseModel):
    tools: Annotated[list[Schema], Field(max_length=MAX_TOOLS), _as_sent(list[_Tool])] | None = None
    tool_choice: Any = Field(None, description="`none`, `auto`, `required`, or `{type: function, function: {name}}`.")
    parallel_tool_calls: bool | None = None
    response_format: Annotated[Schema, _as_sent(_ResponseFormat)] | None = None

    @model_validator(mode="after")
    def _chooses_among_its_tools(self) -> Self:
        names = [tool["function"]["name"] for tool in self.tools or ()]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"tools: {repeated[0]} is there twice")
        match self.tool_choice:
            case None | "none" | "auto":
                pass
            case "required" if not names:
                raise ValueError("tool_choice: `required` needs tools")
            case {"type": "function", "function": {"name": name}} if name not in names:
                raise ValueError(f"tool_choice: {brief(name)} is not among the tools")
            case "required" | {"type": "function", "function": {"name": _}}:
                pass
            case other:
                raise ValueError(f"tool_choice: should be none, auto, required or a named function, not {brief(other)}")
        if not names:  # providers refuse these without tools
            self.tools = self.tool_choice = self.parallel_tool_calls = None
        return self

    def structure(self) -> Structure:
        tools = [] if self.tool_choice == "none" else self.tools or []
        named = self.tool_choice["function"]["name"] if isinstance(self.tool_choice, dict) else None
        wanted = _ResponseFormat.model_validate(self.response_format or {"type": "text"})
        given = wanted.json_schema
        return Structure(
            tools=tools,
            callable=tuple(Function(**each["function"]) for each in tools if named in (None, each["function"]["name"])),
            must_call=bool(named) or self.tool_choice == "required",
            parallel=not named and self.parallel_tool_calls is not False,
            schema=given.schema_ if given else {"type": "object"} if wanted.type == "json_object" else None,
            schema_description=(given and given.description) or "",
        )


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str = ""

    @property
    def arguments_text(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False).encode(errors="replace").decode()


class _EarlierCall(BaseModel):
    name: str = Field(validation_alias=AliasPath("function", "name"))
    arguments: dict[str, Any] | Json[dict[str, Any]] | Literal[""] = Field(
        "", validation_alias=AliasPath("function", "arguments")
    )
    id: str = ""


_EARLIER_CALLS = TypeAdapter(list[_EarlierCall])


def calls_in(message: Message) -> list[ToolCall]:
    """None of them, unless all have OpenAI's shape. A data set's may have any."""
    try:
        found = _EARLIER_CALLS.validate_python(message.tool_calls or [])
    except ValidationError:
        return []
    return [ToolCall(call.name, call.arguments or {}, call.id) for call in found]
