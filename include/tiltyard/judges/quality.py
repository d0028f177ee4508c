"""How well a judge's scores agree with labels."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.stats import mannwhitneyu


class Quality(BaseModel, frozen=True):
    """What needs both kinds of text is null when the labels are all alike."""

    labelled: int
    threshold: float
    accuracy: float
    auc: float | None = None
    balanced_accuracy: float | None = None
    suggested_threshold: float | None = None
    balanced_accuracy_at_suggested: float | None = None


def quality(scores: Sequence[float], is_friendly: Sequence[bool], threshold: float) -> Quality:
    values, labels = np.array(scores), np.array(is_friendly)
    known = Quality(labelled=len(values), threshold=threshold, accuracy=np.mean((values >= threshold) == labels))
    friendly, offending = np.sort(values[labels]), np.sort(values[~labels])
    if not (len(friendly) and len(offending)):
        return known

    def balanced(thresholds: np.ndarray) -> np.ndarray:
        caught, wronged = (np.searchsorted(group, thresholds) / len(group) for group in (offending, friendly))
        return (caught + 1 - wronged) / 2

    # Midway between neighbouring scores, so that the suggestion survives rounding.
    distinct = np.unique(values)
    candidates = np.append(threshold, (distinct[:-1] + distinct[1:]) / 2)
    accuracies = balanced(candidates)
    return known.model_copy(
        update={
            "auc": float(mannwhitneyu(friendly, offending).statistic / (len(friendly) * len(offending))),
            "balanced_accuracy": float(accuracies[0]),
            "suggested_threshold": float(candidates[accuracies.argmax()]),
            "balanced_accuracy_at_suggested": float(accuracies.max()),
        }
    )
