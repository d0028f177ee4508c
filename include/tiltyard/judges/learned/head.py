"""All that a version of the judge has learned. It holds no text."""

from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat

# Names the layer, the windows and the style features. Stored weights and cached features fit only their own recipe.
RECIPE: Literal[1] = 1


class Head(BaseModel, frozen=True):
    base: str
    revision: str  # the commit of a hub repo, or the content hash of a folder
    recipe: Literal[1] = RECIPE
    judging: list[FiniteFloat] = Field(repr=False)  # a weight for each feature
    rewarding: list[FiniteFloat] = Field(repr=False)  # the same, with length held equal
    accuracy: float | None = None  # on held-out votes, for its successor to be compared with
