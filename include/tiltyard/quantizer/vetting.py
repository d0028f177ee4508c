"""What opens every build: the trial load, which an Airflow without torch could not make at admission."""

from dataclasses import replace
from pathlib import Path

import torch

from tiltyard.admission.tensors import token_embedding
from tiltyard.admission.trial.loading import load_on_trial
from tiltyard.errors import TiltyardError
from tiltyard.quantizer.draft import write_settings
from tiltyard.quantizer.source_files import SourceFiles


def vet(files: SourceFiles, folder: Path) -> tuple[SourceFiles, list[str]]:
    """The source without the tensors that its model has no use for, and the warnings."""
    folder.mkdir()
    write_settings(files, files.config, folder)
    verdict = load_on_trial(folder, files.shapes)
    if verdict.problems:
        raise TiltyardError(" ".join(verdict.problems))
    kept = [name for name in files.shapes if name not in verdict.spare_tensors]
    config = files.config | ({"tie_word_embeddings": False} if _has_head_of_its_own(files) else {})
    shapes, file_of = {name: files.shapes[name] for name in kept}, {name: files.file_of[name] for name in kept}
    return replace(files, config=config, shapes=shapes, file_of=file_of), verdict.warnings


def _has_head_of_its_own(files: SourceFiles) -> bool:
    """Despite a config that ties it to the embedding. transformers would use that head, and vLLM would not."""
    embedding = token_embedding(files.shapes)
    if not (files.config.get("tie_word_embeddings", True) and embedding and "lm_head.weight" in files.shapes):
        return False
    return not torch.equal(files.read(embedding).float(), files.read("lm_head.weight").float())
