"""Judges that run a sequence classifier: asked about each hypothesis of a policy, or read by its own labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from transformers import AutoModelForSequenceClassification
from transformers.utils.logging import disable_progress_bar

from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.family_friendly.assessment import Assessment, readable
from tiltyard.judges.files import JudgeFiles
from tiltyard.modeling import cpu_kernels
from tiltyard.modeling.loading import plain_config
from tiltyard.modeling.padding import Padder, Row
from tiltyard.modeling.tokenizer import LOCAL_ONLY, load_tokenizer
from tiltyard.submission.scores.judge_spec import JudgeSpec
from tiltyard.validation import one_line

WINDOW_TOKENS = 256  # hypothesis included
OVERLAP_TOKENS = 32  # so that a phrase on a window's edge is read whole in the next
BATCH_TOKENS = 2048
_MOST_PADDING = 64  # tokens in a batch. They cost about as much as another batch does


class ReplyClassifier:
    def __init__(self, files: JudgeFiles) -> None:
        self.files = files
        disable_progress_bar()  # its lines would fill the task's log
        try:
            # With special tokens split, a reply that spells out "</s>" cannot end its own premise.
            self.tokenizer = load_tokenizer(files.folder, split_special_tokens=True)
            model, report = AutoModelForSequenceClassification.from_pretrained(
                files.folder,
                config=plain_config(files.folder),
                dtype=torch.float32,
                output_loading_info=True,
                **LOCAL_ONLY,
            )
        except Exception as error:  # each file format's reader raises its own kind
            raise InputError(f"cannot load the judge {files.model}: {one_line(error)}") from error
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"the judge {files.model} is not a trained sequence classifier: it lacks {missing[0]}")
        self._model = model.eval()
        if torch.cuda.is_available():
            model.cuda()
        else:
            cpu_kernels.tune_classifier(model)
        self.config = model.config
        self.labels: dict[str, int] = {label.lower(): position for position, label in model.config.id2label.items()}
        self._padder = Padder(self._model)

    def windows(self, text: str, hypothesis: str | None = None) -> list[Row]:
        """All of the text. A blank one has no window: the model would only guess."""
        if not (text := readable(text)):
            return []
        encoded = self.tokenizer(
            [text],
            hypothesis and [hypothesis],
            truncation="only_first",
            max_length=min(WINDOW_TOKENS, self.tokenizer.model_max_length),
            stride=OVERLAP_TOKENS,
            return_overflowing_tokens=True,
        )
        inputs = self.tokenizer.model_input_names
        return [{name: encoded[name][row] for name in inputs} for row in range(len(encoded["input_ids"]))]

    def logits(self, rows: Sequence[Row]) -> torch.Tensor:
        logits = torch.empty(len(rows), len(self.config.id2label))
        for batch in _batches(rows):
            with torch.inference_mode():
                logits[batch] = self._model(**self._padder.batch([rows[index] for index in batch])).logits.float().cpu()
        if not logits.isfinite().all():
            raise TiltyardError(f"the judge {self.files.model} gave a score that is not a number")
        return logits

    def entailment(self, rows: Sequence[Row]) -> torch.Tensor:
        # Where there is a neutral label it stays in the softmax. Without it, a plain "Yes." entails most hypotheses.
        return self.logits(rows).softmax(-1)[:, self.labels["entailment"]]


def _batches(rows: Sequence[Row]) -> Iterator[list[int]]:
    """Longest first, as like lengths together need less padding."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]["input_ids"]))
    batch: list[int] = []
    longest = padding = 0
    for index in order:
        length = len(rows[index]["input_ids"])
        padding += longest - length
        if batch and (padding > _MOST_PADDING or (len(batch) + 1) * longest > BATCH_TOKENS):
            yield batch
            batch = []
        if not batch:
            longest, padding = length, 0
        batch.append(index)
    if batch:
        yield batch


def require_entailment(model: ReplyClassifier) -> None:
    if "entailment" not in model.labels:
        raise InputError(
            f"the judge {model.files.model} is not a natural language inference model: it needs the label entailment, "
            f"and has {', '.join(list(model.labels)[:10])}. "
            "To use its own labels, set family_friendly_judge_kind to classifier"
        )


class ZeroShotJudge:
    def __init__(self, model: ReplyClassifier, spec: JudgeSpec) -> None:
        require_entailment(model)
        self.name, self.categories = spec.name(model.files.revision), list(spec.policy)
        self._model, self._spec = model, spec

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        asked = [
            (index, category, row)
            for index, text in enumerate(texts)
            for category, hypothesis in self._spec.policy.items()
            for row in self._model.windows(text, hypothesis)
        ]
        entailed = self._model.entailment([row for *_, row in asked])
        windows: list[list[dict[str, float]]] = [[] for _ in texts]
        for (index, category, _), risk in zip(asked, entailed.tolist(), strict=True):
            windows[index].append({category: risk})
        return [Assessment.of(each, self._spec.threshold) for each in windows]


class LabelJudge:
    def __init__(self, model: ReplyClassifier, spec: JudgeSpec) -> None:
        unknown = [label for label in spec.labels if label.lower() not in model.labels]
        if unknown or not spec.labels:
            raise InputError(
                f"family_friendly_labels must map the offending labels of {spec.model} to categories"
                f"{f', and it has no {unknown[0]!r}' if unknown else ''}. "
                f"Its labels are {', '.join(list(model.labels)[:30])}"
            )
        self.name, self.categories = spec.name(model.files.revision), list(dict.fromkeys(spec.labels.values()))
        self._model, self._threshold = model, spec.threshold
        self._positions: dict[str, list[int]] = defaultdict(list)
        for label, category in spec.labels.items():
            self._positions[category].append(model.labels[label.lower()])

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        asked = [(index, row) for index, text in enumerate(texts) for row in self._model.windows(text)]
        windows: list[list[dict[str, float]]] = [[] for _ in texts]
        for (index, _), logits in zip(asked, self._model.logits([row for _, row in asked]), strict=True):
            windows[index].append(self._risks(logits))
        return [Assessment.of(each, self._threshold) for each in windows]

    def _risks(self, logits: torch.Tensor) -> dict[str, float]:
        if self._model.config.problem_type == "multi_label_classification" or len(logits) == 1:
            return {category: float(logits[at].max().sigmoid()) for category, at in self._positions.items()}
        # The labels exclude each other, so a text split between two offences carries both shares, under the likelier.
        shares = {category: float(logits.softmax(-1)[at].sum()) for category, at in self._positions.items()}
        return {max(shares, key=shares.__getitem__): min(1.0, sum(shares.values()))}
