"""A model submitted as an s3:// prefix, through admission and the quantizer."""

import pytest

from tests.support import tiny_models
from tiltyard.admission.check import check_model
from tiltyard.artifacts.checkpoint import read_manifest
from tiltyard.errors import TiltyardError
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import Build, QuantizeSpec


@pytest.fixture
def prefix(s3_store, tiny_model):
    for path in tiny_model.iterdir():
        s3_store.upload(path, f"model/{path.name}")
    return f"{s3_store.url}/model"


def check(repo, **options):
    return check_model(str(repo), None, context_tokens=1088, **options)


def build(facts, store):
    work(
        QuantizeSpec(builds=[Build(source=facts.source, merged=facts.merged, scheme="none", artifact="models/a")]),
        store,
    )


def test_a_prefix_is_read_like_the_folder_it_came_from(prefix, tiny_model, folder_store):
    facts = check(prefix).facts
    assert facts.model_dump(exclude={"source"}) == check(tiny_model).facts.model_dump(exclude={"source"})
    build(facts, folder_store)
    assert "model.safetensors" in [file.name for file in read_manifest(folder_store, "models/a").files]


def test_an_adapter_is_merged_with_its_own_tokenizer_and_not_its_bases(
    prefix, s3_store, tiny_model, folder_store, tmp_path
):
    for path in tiny_models.adapter(tmp_path / "adapter", tiny_model, added_tokens=["<tool>"]).iterdir():
        s3_store.upload(path, f"adapter/{path.name}")
    build(check(f"{s3_store.url}/adapter", base_repo=prefix).facts, folder_store)
    assert b"<tool>" in folder_store.read("models/a/tokenizer.json")
    assert read_manifest(folder_store, "models/a").details["adapter"]["location"] == f"{s3_store.url}/adapter"


def test_a_prefix_that_changed_after_admission_is_not_built(prefix, s3_store, folder_store):
    facts = check(prefix).facts
    s3_store.write("model/config.json", s3_store.read("model/config.json") + b"\n")
    with pytest.raises(TiltyardError, match="changed since it was admitted"):
        build(facts, folder_store)


def test_an_empty_prefix_is_refused(prefix):
    assert "no files directly below" in check(f"{prefix}-absent").problems[0]
