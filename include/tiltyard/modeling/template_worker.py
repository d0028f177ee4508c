"""The process in which `ChatTemplate` renders."""

import sys

from tiltyard.modeling.worker import Document, serve

SECONDS = 2
MEMORY_BYTES = 256 * 2**20
MAX_CHARACTERS = 8_000_000


def render(arguments: Document) -> Document:
    from transformers.utils.chat_template_utils import render_jinja_template

    [text], _ = render_jinja_template(**arguments)
    return {"text": text} if len(text) <= MAX_CHARACTERS else {"error": "its output is too long"}


def main() -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers would import it, which takes seconds
    render({"chat_template": "", "conversations": [[{}]]})  # imports, before the limits apply
    serve(render, SECONDS, MEMORY_BYTES)


if __name__ == "__main__":
    main()
