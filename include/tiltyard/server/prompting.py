"""How one variant turns a chat into its model's input."""

import re
from collections.abc import Sequence
from typing import Any

from tiltyard.errors import InputError
from tiltyard.modeling.prompt import Prompt, PromptBuilder
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.modeling.template_prompt import TemplatePrompt
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.messages import Conversation
from tiltyard.submission.template_kwargs import THINKING_VARIABLES, template_variables, wants_thinking

_READS_A_SWITCH = re.compile(rf"\b({'|'.join(THINKING_VARIABLES)})\b")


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
        self._can_think = reasoning.is_declared or bool(template and _READS_A_SWITCH.search(template.source))

    def build(
        self, chat: Conversation, window: int, keep_whole: bool, template_kwargs: dict[str, Any]
    ) -> tuple[Prompt, Reasoning]:
        """The input, and how to read the reply to it."""
        spec = self._spec
        if template_kwargs.get("reasoning_effort", "none") != "none" and not self._can_think:
            raise InputError("not supported: reasoning_effort, as this model does not think")
        if self._template:
            variables = template_variables(spec.chat_template_kwargs, template_kwargs)
            prompt = self._template.build(chat, window, spec.system_prompt, variables, keep_whole)
            return prompt, self._reasoning.after(prompt.text)
        if template_kwargs.keys() - set(THINKING_VARIABLES) or (
            wants_thinking(template_kwargs) and not self._can_think
        ):
            raise InputError("not supported: chat_template_kwargs, as this submission uses no chat template")
        prompt = PromptBuilder(spec.formatter, self._vocabulary, window, spec.system_prompt).build(chat, keep_whole)
        return prompt, self._reasoning.after(spec.formatter.response_template)
