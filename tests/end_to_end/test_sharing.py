"""Variants and an adapter on one server, through a real scheduler."""

import json

from tests.support.adapters import agreement_with_peft


def test_a_file_of_variants_shares_one_server_that_scales(tiltyard, tiny_model, tiny_adapter, tmp_path):
    before = tiltyard.servers(), tiltyard.stored_files()
    variants = [{"model_repo": str(tiny_model)}, {"model_repo": str(tiny_adapter), "response_template": "Captain:"}]
    (file := tmp_path / "variants.json").write_text(json.dumps({"max_output_tokens": 4, "variants": variants}))
    with tiltyard.scores_paused():
        base, tuned = records = tiltyard("submit", "--file", file, "--wait", "deployed")
        names = [record["submission_id"] for record in records]
        assert tiltyard.servers() == sorted([*before[0], base["deployment_id"]])
        assert (tuned["deployment_id"], tuned["base_repo"]) == (base["deployment_id"], str(tiny_model))
        assert names[0] in tuned["stress_neighbours"] or names[1] in base["stress_neighbours"]
        assert tiltyard("chat", names[1], "--message", "Hi")["model_input"].endswith("Captain:")

        assert tiltyard("scale", names[1], 2)["replicas"] == 2
        shares = agreement_with_peft(tiny_model, {base["endpoint"]: None, tuned["endpoint"]: tiny_adapter})
        assert min(shares[0][0], shares[1][1]) > 0.8 > shares[1][0]

        tiltyard("teardown", names[0])
        tiltyard.await_reply(names[1])
        tiltyard("teardown", names[1])
    assert (tiltyard.servers(), tiltyard.stored_files()) == before
