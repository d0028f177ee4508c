"""Changing a saved model as people's tools do, and seeing what would be served."""

import io
import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.quantizer.building import build
from tests.support.tiny_models import TEXT
from tiltyard.admission.check import check_model
from tiltyard.artifacts.folder import FolderStore
from tiltyard.modeling.loading import load_model
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary


def check(folder, **options):
    return check_model(str(folder), None, context_tokens=64, **options)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(tensors), folder / "model.safetensors", metadata={"format": "pt"})


def artifact_of(folder):
    findings = check(folder)
    assert findings.problems == []
    return build(FolderStore(folder.with_name(f"{folder.name}-store")), findings.facts.source, "none")[0]


def served_logits(folder):
    """Through the quantizer, the server's tokenizer and the server's loader."""
    artifact = artifact_of(folder)
    ids = Vocabulary(load_tokenizer(artifact)).encode(TEXT).ids
    return load_model(AutoModelForCausalLM, artifact, tuned=False)(torch.tensor([ids])).logits


def sentencepiece_alone(folder):
    """As Llama 2's is: pieces that fall back on bytes. It has 320 of them."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]),
        model_writer=model,
        vocab_size=320,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
