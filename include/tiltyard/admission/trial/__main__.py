"""The process that `runner` asks."""

from pathlib import Path

from tiltyard.modeling.heap import lasting_objects
from tiltyard.modeling.worker import Document, serve

SECONDS = 120
MEMORY_BYTES = 8 * 2**30  # of address space, much of which a tokenizer's threads only reserve


def main() -> None:
    try:
        with lasting_objects():
            from transformers.utils import logging

            from tiltyard.admission.trial.loading import load_on_trial
    except ImportError:  # as good as an Airflow without torch
        serve(lambda _: {"result": None}, SECONDS, MEMORY_BYTES)
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()

    def answer(question: Document) -> Document:
        shapes = {name: tuple(shape) for name, shape in question["shapes"].items()}
        return {"result": load_on_trial(Path(question["folder"]), shapes, with_template=True).model_dump()}

    serve(answer, SECONDS, MEMORY_BYTES)


if __name__ == "__main__":
    main()
