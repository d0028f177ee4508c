"""Random-weight models that are real checkpoints, small enough to build in a test."""

TEXT = "Hello there, how are you today? You: I am fine. Bot: The quick brown fox jumps over the lazy dog.\n"
SPECIAL_TOKENS = ["<s>", "</s>", "<pad>", "<|im_start|>", "<|im_end|>"]
# Writes what Qwen3's template does for a chat without tools: the last reply follows an empty thought.
QWEN3_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% if loop.last and turn.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}"
    "{{ turn.content }}<|im_end|>\n{% endfor %}"
)


def tokenizer(pad_token="<pad>"):
    """A byte-level BPE that adds a start token, as Llama's does."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=320, special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator([TEXT], trainer)
    bpe.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A </s> $B", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", pad_token=pad_token)


def causal(folder, family="llama", seed=0, max_shard_size="1GB", **config):
    from transformers import AutoModelForCausalLM

    return _save(AutoModelForCausalLM, folder, family, seed, tokenizer(), config, max_shard_size)


def hybrid(folder, **config):
    """A Qwen3.5, whose first layer is recurrent."""
    sizes = {f"linear_{side}_head_dim": 16 for side in ("key", "value")} | {"linear_num_key_heads": 2}
    layers = {"layer_types": ["linear_attention", "full_attention"], "linear_num_value_heads": 4}
    return causal(folder, "qwen3_5_text", **sizes | layers | config)


def scripted(folder, words, special=(), template=None, **config):
    """Whatever it is asked, it writes these words and ends. Each is one token, whose embedding picks the next."""
    import torch
    from transformers import AutoModelForCausalLM

    tokens = tokenizer()
    tokens.add_tokens(list(special), special_tokens=True)
    tokens.add_tokens([word for word in words if word not in special])
    tokens.chat_template = template
    causal(folder, vocab_size=len(tokens), tie_word_embeddings=False, num_hidden_layers=1, **config)
    model, ids = AutoModelForCausalLM.from_pretrained(folder), tokens.convert_tokens_to_ids(words)
    with torch.no_grad():
        embedding, head, layer = model.model.embed_tokens.weight, model.lm_head.weight, model.model.layers[0]
        for weight in (embedding, head, layer.self_attn.o_proj.weight, layer.mlp.down_proj.weight):
            weight.zero_()
        embedding[:, 0] = 1
        for place, token in enumerate([*ids, tokens.eos_token_id]):
            head[token, place] = 10
            embedding[token] = torch.eye(embedding.shape[1])[place + 1] if token in ids else embedding[token]
    model.save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder


def classifier(folder, family="gpt2", labels=("bad", "good"), pad_token="<pad>", seed=0, **config):
    from transformers import AutoModelForSequenceClassification

    config |= {"id2label": dict(enumerate(labels)), "label2id": {label: i for i, label in enumerate(labels)}}
    return _save(AutoModelForSequenceClassification, folder, family, seed, tokenizer(pad_token), config, "1GB")


def encoder(folder):
    from transformers import AutoModelForMaskedLM

    return _save(AutoModelForMaskedLM, folder, "bert", 0, tokenizer(), {}, "1GB")


def chat_reward(folder, template=QWEN3_TEMPLATE):
    """Of the kind of the cluster preset's default reward model: a Qwen3 with one logit and a chat template."""
    classifier(folder, "qwen3", labels=["score"], initializer_range=0.3)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def adapter(folder, base, seed=0, strength=0.1, added_tokens=(), **config):
    """Saved by PEFT, with random changes to all that it would train. With `added_tokens`, it has its tokenizer."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(seed)
    config = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | config
    model = AutoModelForCausalLM.from_pretrained(base)
    if added_tokens:
        (tokens := AutoTokenizer.from_pretrained(base)).add_tokens(list(added_tokens), special_tokens=True)
        tokens.save_pretrained(folder)
        model.resize_token_embeddings(len(tokens), mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(**config))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and not ("lora_A" in name and parameter.any()):
            parameter.data += torch.empty_like(parameter).normal_(std=strength)
    model.save_pretrained(folder)
    return folder


def _save(model_class, folder, family, seed, tokens, config, max_shard_size):
    import torch
    from transformers import AutoConfig

    shape = {
        "vocab_size": len(tokens),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 2048,
        "bos_token_id": tokens.bos_token_id,
        "eos_token_id": tokens.eos_token_id,
        "pad_token_id": tokens.pad_token_id,
    }
    if family not in ("gpt2", "bert", "deberta-v2"):
        shape |= {"num_key_value_heads": 2, "head_dim": 16}
    torch.manual_seed(seed)
    model = model_class.from_config(AutoConfig.for_model(family, **shape | config))
    model.save_pretrained(folder, max_shard_size=max_shard_size)
    tokens.save_pretrained(folder)
    return folder
