"""Constrained decoding: the grammar that a reply must follow, in llguidance's dialect, which both engines read."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from tiltyard.errors import InputError
from tiltyard.modeling.schemas import arguments_of, enforceable
from tiltyard.modeling.tool_calls import CallFormat
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.modeling.worker import Worker
from tiltyard.submission.structure import Function, Schema, Structure, ToolCall
from tiltyard.validation import one_line

# With a free choice of whitespace, a weak model can write nothing else until its tokens run out.
_ONE_LINE = {"x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}}
_trials = Worker("tiltyard.modeling.grammar_worker", idle_seconds=300)


@dataclass(frozen=True)
class Grammar:
    source: str
    _start: LLMatcher

    def matcher(self) -> LLMatcher:
        """For one reply."""
        return self._start.deep_copy()

    def require(self, ids: Sequence[int], is_whole: bool) -> None:
        """For an engine that keeps its matchers to itself, and just ends a reply when one gives up."""
        matcher = self.matcher()
        if not matcher.consume_tokens(list(ids)) or (is_whole and not matcher.is_accepting()):
            raise unenforced(matcher)


def unenforced(matcher: LLMatcher) -> InputError:
    cause = matcher.get_error().partition("\n")[0][:200] or "the reply ended early"
    return InputError(f"the schema could not be enforced to the reply's end ({cause}); simplify it")


class Grammars:
    """For one model. Making a grammar blocks."""

    def __init__(self, vocabulary: Vocabulary, size: int) -> None:
        self._vocabulary, self._size = vocabulary, size

    def of(self, structure: Structure, call_format: CallFormat, end_words: Collection[str]) -> Grammar | None:
        """None if the reply is free. A schema that it may have to meet later is refused now."""
        is_free = not structure.is_constrained
        enforced = [function for function in structure.callable if function.strict or not is_free]
        rules = {f"the parameters of {each.name}": _arguments_rule(each) for each in enforced}
        if structure.schema is not None and not structure.must_call:
            rules["response_format"] = _json_rule(structure.schema)
        if rules and (fault := _fault(tuple(rules.items()))):
            raise InputError(fault)
        if is_free:
            return None
        choices = [self._calls(structure, call_format)] if structure.callable else []
        choices += ["answer"] if "response_format" in rules else []
        # Where more may follow, the model ends as it is used to, which may not be with the tokenizer's end token.
        ends = " | ".join(f"<[{token}]>" for token in sorted(self._vocabulary.special_ids(end_words)))
        lines = [f"start: SPACE? ({' | '.join(choices)}) {f'({ends})?' if ends else ''}", r"SPACE: /[ \n]{1,2}/"]
        names = [*(f"arguments{number}" for number in range(len(enforced))), "answer"]
        lines += [f"{name}: {rule}" for name, rule in zip(names, rules.values(), strict=False)]
        return Grammar(source := "\n".join(lines), self._matcher(source))

    def fits(self, function: Function, call: ToolCall) -> bool:
        matcher = self._matcher(f"start: {_arguments_rule(function)}")
        return matcher.consume_tokens(self._tokenizer.greedy_tokenize(call.arguments_text)) and matcher.is_accepting()

    def _calls(self, structure: Structure, written: CallFormat) -> str:
        before, after = written.call.split("ARGUMENTS")
        each = (
            f"{self._literal(before.replace('NAME', function.name))} arguments{number} {self._literal(after)}"
            for number, function in enumerate(structure.callable)
        )
        call = f"({' | '.join(each)})"
        separator = written.separator if structure.parallel else None
        more = "" if separator is None else f"({self._literal(separator)} {call})*"
        return f"{self._literal(written.opening)} {call} {more} {self._literal(written.closing)}"

    def _literal(self, text: str) -> str:
        parts = self._vocabulary.split_at_markers(text)
        return " ".join(f"<[{part}]>" if isinstance(part, int) else json.dumps(part) for part in parts)

    def _matcher(self, source: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, source, log_level=0, limits=LLParserLimits(verbose_errors=False))
        if matcher.is_error():
            raise InputError(f"the schema cannot be enforced: {matcher.get_error()[:200]}")
        return matcher

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        vocabulary = self._vocabulary
        try:
            if vocabulary.end_id is None:
                raise ValueError("it has no end token")
            return LLTokenizer(vocabulary.as_json(), max(self._size, vocabulary.size), vocabulary.end_id)
        except ValueError as error:
            raise InputError(f"no schema can be enforced with this model's tokenizer: {one_line(error)}") from None


def _arguments_rule(function: Function) -> str:
    if (schema := arguments_of(function))["type"] != "object":
        raise InputError(f"the parameters of {function.name} must have the type object")
    return _json_rule(schema)


def _json_rule(schema: Schema) -> str:
    return f"%json {json.dumps(enforceable(schema | _ONE_LINE))}"


@lru_cache(maxsize=64)
def _fault(rules: tuple[tuple[str, str], ...]) -> str | None:
    tried = _trials.ask({name: f"start: {rule}" for name, rule in rules}) or {}
    if "faults" not in tried:
        return "the schema is too complex to enforce; look for a huge bound or a long chain of $ref"
    return next((f"{name} cannot be enforced: {fault}" for name, fault in tried["faults"].items() if fault), None)
