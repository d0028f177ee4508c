"""How one variant turns a chat into its model's input."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tiltyard.errors import ContextExceeded, InputError, TiltyardError
from tiltyard.modeling.prompt import Prompt, PromptBuilder, overflow
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.modeling.template_prompt import TemplatePrompt
from tiltyard.modeling.tool_calls import PLAIN, CallFormat
from tiltyard.modeling.tool_prompt import RESULT, TemplateTools, with_plain_tools, with_schema, without_marks
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.messages import Conversation
from tiltyard.submission.structure import Structure, calls_in
from tiltyard.submission.template_kwargs import THINKING_VARIABLES, template_variables, wants_thinking

_READS_A_SWITCH = re.compile(rf"\b({'|'.join(THINKING_VARIABLES)})\b")


class ModelInput(NamedTuple):
    """A prompt, and how the reply to it will be written."""

    prompt: Prompt
    reasoning: Reasoning
    call_format: CallFormat = PLAIN


class Prompter:
    def __init__(
        self,
        spec: ServerSpec,
        vocabulary: Vocabulary,
        reasoning: Reasoning,
        template: TemplatePrompt | None = None,
        end_words: Sequence[str] = (),
    ) -> None:
        """A `template` takes the formatter's place. `end_words` are an adapter's own end tokens."""
        self._spec, self._vocabulary, self._reasoning, self._template = spec, vocabulary, reasoning, template
        self.end_words = tuple(filter(None, [template.end_of_turn if template else "", *end_words]))
        self._can_think = bool(reasoning.declared or (template and _READS_A_SWITCH.search(template.source)))

    def build(
        self, chat: Conversation, window: int, keep_whole: bool, template_kwargs: dict[str, Any], structure: Structure
    ) -> ModelInput:
        self._require_supported(template_kwargs)
        variables = template_variables(self._spec.chat_template_kwargs, template_kwargs)
        built = None
        if structure.schema is not None and not structure.must_call:
            with suppress(ContextExceeded):  # it is enforced all the same
                built = self._with_tools(with_schema(chat, structure), window, keep_whole, variables, structure)
        built = built or self._with_tools(chat, window, keep_whole, variables, structure)
        return self._opening_thoughts(built) if structure.is_constrained and wants_thinking(variables) else built

    def _require_supported(self, template_kwargs: dict[str, Any]) -> None:
        if template_kwargs.get("reasoning_effort", "none") != "none" and not self._can_think:
            raise InputError("not supported: reasoning_effort, as this model does not think")
        if not self._template and (
            template_kwargs.keys() - set(THINKING_VARIABLES)
            or (wants_thinking(template_kwargs) and not self._can_think)
        ):
            raise InputError("not supported: chat_template_kwargs, as this submission uses no chat template")

    def _with_tools(
        self, chat: Conversation, window: int, keep_whole: bool, variables: dict[str, Any], structure: Structure
    ) -> ModelInput:
        spec, template = self._spec, self._template

        def format_with(template: TemplatePrompt | None, chat: Conversation, tools: TemplateTools | None) -> ModelInput:
            if template is None:
                builder = PromptBuilder(spec.formatter, self._vocabulary, window, spec.system_prompt)
                reasoning = self._reasoning.after(spec.formatter.response_template)
                return ModelInput(builder.build(chat, keep_whole), reasoning)
            given = variables | {"tools": structure.tools or None} if tools else variables
            prompt = template.build(chat, window, spec.system_prompt, given, keep_whole, tools)
            return ModelInput(prompt, self._reasoning.after(prompt.text), tools.call_format if tools else PLAIN)

        if not (structure.tools or any(map(calls_in, chat.messages))):
            return format_with(template, chat, None)
        chat = without_marks(chat)
        if template and template.tools:
            try:
                return format_with(template, chat, template.tools)
            except InputError:
                raise
            except TiltyardError:  # Llama's template, for one, refuses a turn with several calls
                pass
        built = format_with(template and template.sparing_tool_marks, with_plain_tools(chat, structure.tools), None)
        question = max((at for at, turn in enumerate(chat.messages) if turn.role == "user"), default=0)
        if keep_whole and built.prompt.dropped_turns > question:  # results would be left without it
            raise overflow(window)
        # A small model answers in the tags that it has just read.
        if chat.messages and chat.messages[-1].role == "tool":
            return built._replace(reasoning=replace(built.reasoning, wrappers=(*built.reasoning.wrappers, RESULT)))
        return built

    def _opening_thoughts(self, built: ModelInput) -> ModelInput:
        """A grammar would not let the model open them itself."""
        prompt, reasoning, _ = built
        if reasoning.opened or not (span := reasoning.declared):
            return built
        ids = prompt.ids + self._vocabulary.encode_as_written(span.opening).ids
        opened = replace(prompt, text=prompt.text + span.opening, ids=ids)
        return built._replace(prompt=opened, reasoning=replace(reasoning, opened=span))
