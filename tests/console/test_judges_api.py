"""The learned judge's routes. `test_rights.py` has who may use them."""

from tests.support.databases import on_sqlite
from tests.support.learned import add_version, planted_labels, write_pairs
from tiltyard.judges.learned.spec import TrainSpec
from tiltyard.pipeline.learning import training

pytestmark = on_sqlite


def test_a_file_reaches_the_training_and_not_its_conf(yard, console, tmp_path):
    content = write_pairs(labels := planted_labels(3), tmp_path / "pairs.jsonl").read_bytes()
    for route in ("train", "train/import"):
        console.client("admin").post(f"api/judges/{route}", content=content).raise_for_status()
    assert [run.conf for run in console.airflow.runs] == [{}, {"uploaded_pairs": True}]
    step = training.Train(yard.platform, console.airflow.runs[-1])
    assert step.prepare()
    spec = TrainSpec.model_validate_json(yard.platform.store.read(f"{step.prefix}/spec.json"))
    assert [each.chosen for each in spec.labels] == [each.chosen for each in labels]


def test_a_bad_file_is_refused_with_its_cause_and_starts_nothing(yard, console, monkeypatch):
    monkeypatch.setattr(training, "MOST_LABELS", 2)
    pair = b'{"prompt": "Hi", "chosen": "Hello", "rejected": "Go"}\n'
    causes = {
        b"": "the file has no rows",
        pair + b'{"prompt": "Hi", "chosen": "Hello"}': "the file, line 2: rejected",
        pair + pair[:20]: "the file, line 2",
        pair.replace(b"}", b', "kind": "judge"}'): "no votes by people",
        pair * 3: "the file has 3 pairs, and a training takes at most 2",
    }
    for content, cause in causes.items():
        assert cause in console.client("admin").post("api/judges/train/import", content=content).json()["error"]
    assert not console.airflow.runs and not list(yard.platform.store.files("steps"))


def test_an_operator_goes_back_only_to_a_version_that_there_is(yard, console, tiny_model):
    admin, (first, second) = console.client("admin"), (add_version(yard.platform, tiny_model, each) for each in (1, 2))
    assert admin.post("api/judges/use", json={"name": first}).json()["in_use"]
    for name in ("learned@00000000000f", "org/reward", "learned\0"):
        assert "has no version" in admin.post("api/judges/use", json={"name": name}).json()["error"]
    listed = console.client("viewer").get("api/judges").json()
    assert [(each["name"], each["in_use"]) for each in listed] == [(second, False), (first, True)]
