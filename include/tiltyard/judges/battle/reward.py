"""A judge that gives the battle to the reply that a reward model scores higher."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils.logging import disable_progress_bar

from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.files import JudgeFiles
from tiltyard.modeling.classifier import Classifier
from tiltyard.modeling.loading import load_config
from tiltyard.modeling.prompt import PromptBuilder
from tiltyard.modeling.reward_chat import RewardChat
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.submission.messages import Conversation
from tiltyard.submission.templates import Formatter
from tiltyard.submission.votes.battle import Winner
from tiltyard.validation import one_line

LONGEST_WINDOW = 2_048  # bounds a battle's time and memory on a worker's CPU
SEAM_TOKENS = 4  # room for the separators and spaces around a reply
TRANSCRIPT = Formatter(memory_template="{memory}\n", prompt_template="{prompt}\n", response_template="")
LONE_QUESTION = TRANSCRIPT.model_copy(update={"user_template": "{message}"})


class RewardJudge:
    def __init__(self, files: JudgeFiles) -> None:
        self.name = files.name
        disable_progress_bar()  # its lines would fill the task's log
        try:
            self._tokenizer = load_tokenizer(files.folder)
            self._vocabulary = Vocabulary(self._tokenizer)
            is_encoder = load_config(files.folder).model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
            self._model = _PairClassifier(files.folder)
        except Exception as error:  # each file format's reader raises its own kind
            raise InputError(f"cannot load the judge {files.model}: {one_line(error)}") from error
        if self._tokenizer.chat_template:
            self._chat = RewardChat(self._tokenizer, f"the judge {self.name}")
            self._score = self._score_as_chat
        else:
            self._score = self._score_as_answers if is_encoder else self._score_as_continuations

    def prefer(self, conversation: Conversation, left: str, right: str) -> Winner:
        replies = (self._vocabulary.defuse(reply).strip() for reply in (left, right))
        heads = [self._vocabulary.head(reply, self._model.window // 2) for reply in replies]
        if heads[0].text == heads[1].text:
            return "tie"
        # Both replies follow the same context, cut to leave room for the longer.
        room = self._model.window - max(len(head.ids) for head in heads) - SEAM_TOKENS
        left_score, right_score = self._score(conversation, [head.text for head in heads], room)
        if left_score == right_score:
            return "tie"
        return "left" if left_score > right_score else "right"

    def _score_as_continuations(self, chat: Conversation, replies: list[str], room: int) -> list[float]:
        context = PromptBuilder(Formatter(), self._vocabulary, room).build(chat).text
        return self._model.score([f"{context} {reply}" for reply in replies])

    def _score_as_answers(self, chat: Conversation, replies: list[str], room: int) -> list[float]:
        formatter = LONE_QUESTION if len(chat.messages) == 1 else TRANSCRIPT
        question = PromptBuilder(formatter, self._vocabulary, room).build(chat).text.strip()
        return self._model.score_answers(question, replies)

    def _score_as_chat(self, chat: Conversation, replies: list[str], room: int) -> list[float]:
        opening = self._chat.opening(chat, room)
        return self._model.score([self._chat.whole(opening, reply) for reply in replies])


class _PairClassifier(Classifier):
    """Can also read a question and an answer as two segments, which is how encoders are trained."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.window = min(self.window, LONGEST_WINDOW)

    @torch.inference_mode()
    def score_answers(self, question: str, answers: Sequence[str]) -> list[float]:
        options = {"truncation": True, "max_length": self.window, "return_tensors": "pt"}
        with self._lock:
            pairs = [self._tokenizer([question], [answer], **options).to(self._model.device) for answer in answers]
            logits = torch.cat([self._model(**pair).logits[:, -1] for pair in pairs])
        if not logits.isfinite().all():
            raise TiltyardError("the reward model's scores are not finite")
        return list(logits.tolist())
