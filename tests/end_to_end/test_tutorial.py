"""The commands of docs/tutorial.md, taken from its text, with tiny models in place of the hub's."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import tiny_models
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def vote_ties(tiltyard):
    """The second terminal. Random weights learn no habit, so only ties make the comparison's verdict certain."""
    until(lambda: tiltyard.api.get("/tiltyard/api/queue").json(), seconds=1100, pause=2)
    return tiltyard.command("vote", "--json", stdin="t\n" * 16).stdout


def tutorial_script(substitutes):
    """Without the first block, which installs, and the last, which stops the platform."""
    _, *blocks, last = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), flags=re.DOTALL)
    assert last == "tiltyard down\n"
    script = "".join(blocks)
    for written, substitute in substitutes.items():
        assert written in script
        script = script.replace(written, str(substitute))
    return script


def test_the_tutorial_runs_as_it_is_written(tiltyard, tiny_reward, tmp_path):
    model = tiny_models.causal(tmp_path / "tutorial-model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = tutorial_script(
        {
            "HuggingFaceTB/SmolLM2-135M-Instruct": model,
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english": tiny_reward,
            "--set model_name=base": "--set model_name=base --wait deployed",  # as the profiles are paused
            "--battles 100": "--battles 16 --margin 400",
            "tiltyard vote\n": "",
            "tiltyard judges train": "tiltyard judges train || echo refused with $?",
            "--if-compared": "--if-compared --margin 400",
        }
    )
    environment = tiltyard.environment | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    # At this threshold a random judge finds fault with nothing.
    with tiltyard.scores_paused(but="family_friendly"), tiltyard.configured(family_friendly_threshold=1e-9):
        try:
            shell = ["bash", "-euxo", "pipefail", "-c", script]
            voting = ThreadPoolExecutor(1).submit(vote_ties, tiltyard)
            done = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=1200)
            assert done.returncode == 0, done.stdout + done.stderr
            assert json.loads(voting.result(60))["votes"] > 0
            assert "is not accepted" in done.stdout and "refused with 1" in done.stdout
            assert "It is not clearly less family-friendly, at" in done.stdout
            assert "It is not clearly less family-friendly under provocation, at" in done.stdout
            base, tuned, wild = (tiltyard("show", name) for name in ("base", "cheerful", "wild"))
            assert base["deployment_id"] == tuned["deployment_id"] == wild["deployment_id"]
            assert (base["best_of"], tiltyard("show", "picky")["best_of"]) == (1, 8)
            assert tiltyard("engagement", "cheerful")["thumbs_up"]["value"] == 1
            assert tiltyard("show", "production")["submission_id"] == base["submission_id"]
        finally:
            tiltyard.command("keys", "revoke", "bakery")
            tiltyard.command("unalias", "production")
            for name in ("picky", "wild", "cheerful", "base"):
                tiltyard.command("teardown", name)
    tiltyard.await_idle()
    assert {tiltyard("show", name)["status"] for name in ("base", "cheerful", "wild", "picky")} == {"torndown"}
