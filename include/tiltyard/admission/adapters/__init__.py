"""PEFT's LoRA adapters: what one asks for, and whether its base can take it."""
