"""A repo that is damaged at random is either refused, or served as if it were whole."""

import json
import random
import shutil
from collections import Counter

import pytest
import torch

from tests.admission.repos import change_tensors, check, edit, served_logits
from tests.support import tiny_models

# Fields that the files can contradict. Nothing in them could show a wrong `rope_theta`.
CONFIG_VALUES = {
    "num_hidden_layers": [1, 3, "2", None],
    "num_attention_heads": [2, 3, 8],
    "num_key_value_heads": [1, 3, 4],
    "head_dim": [8, 15, 32],
    "hidden_size": [32, 65],
    "intermediate_size": [64, -1],
    "vocab_size": [100, 400],
    "tie_word_embeddings": [True, False],
    "attention_bias": [True, "yes"],
    "hidden_act": ["unknown", 3],
    "layer_types": [["full_attention"], ["full_attention"] * 2, ["odd"] * 2],
    "rope_parameters": [{"rope_type": "unknown"}, {"rope_type": "yarn"}, 7],
    "pad_token_id": [-1, 9000, None],
    "eos_token_id": [9000, "end"],
    "dtype": ["float16", "float99"],
    "architectures": [["LlamaModel"], []],
    "num_local_experts": [1, 3],
}


def damage_tensors(folder, rng):
    def change(tensors):
        name = rng.choice(sorted(tensors))
        prefix = rng.choice(["_orig_mod.", "module.", "net.", "model."])
        others = {key: value for key, value in tensors.items() if key != name}
        return rng.choice(
            [
                others,
                others | {name.replace(".", rng.choice(["_", ".inner.", "._orig_mod."]), 1): tensors[name]},
                others | {name: tensors[name][:-1].clone()},
                others | {name: tensors[name][None].clone()},
                tensors | {name.replace("weight", rng.choice(["extra", "lora_B.weight"])) + "s": torch.ones(4)},
                tensors | {prefix + name: torch.ones_like(tensors[name])},
                tensors | {"value_head.weight": torch.ones(4)},
                {prefix + key: value for key, value in tensors.items()},
            ]
        )

    change_tensors(folder, change)


def damage_config(folder, rng):
    key = rng.choice(sorted(CONFIG_VALUES))
    edit(folder / "config.json", **{key: rng.choice(CONFIG_VALUES[key])})


def damage_tokenizer(folder, rng):
    path = folder / rng.choice(["tokenizer.json", "tokenizer_config.json", "generation_config.json"])
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    rng.choice(
        [
            path.unlink,
            lambda: path.write_bytes(path.read_bytes()[: rng.randrange(60)]),
            lambda: path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes()),
            lambda: edit(folder / "tokenizer.json", **{rng.choice(["decoder", "pre_tokenizer", "model"]): None}),
            lambda: edit(folder / "tokenizer.json", added_tokens=[*added, added[0] | {"id": 999, "content": "<new>"}]),
            lambda: edit(folder / "tokenizer_config.json", pad_token=rng.choice(["[PAD]", None, 5])),
            lambda: edit(
                folder / "tokenizer_config.json",
                tokenizer_class=rng.choice(["LlamaTokenizerFast", "GemmaTokenizer", "BertTokenizer", "Unknown"]),
            ),
        ]
    )()


@pytest.mark.parametrize(("family", "options"), [("llama", {}), ("mixtral", {"num_local_experts": 2})])
def test_damage_is_refused_or_harmless(tmp_path, family, options):
    whole = tiny_models.causal(tmp_path / "whole", family, **options)
    expected, outcomes = served_logits(whole), Counter()
    for seed in range(60):
        rng, folder = random.Random(f"{family}{seed}"), shutil.copytree(whole, tmp_path / str(seed))
        rng.choice([damage_tensors, damage_config, damage_tokenizer])(folder, rng)
        outcomes[is_admitted := check(folder).ok] += 1
        if is_admitted:
            torch.testing.assert_close(served_logits(folder), expected, msg=f"seed {seed} gives other logits")
    assert min(outcomes[True], outcomes[False]) > 5
