"""The quantize step's work on a LoRA adapter."""
