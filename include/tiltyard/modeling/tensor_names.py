"""Which of a checkpoint's tensors transformers makes each of a model's from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key


def stored_names(model: PreTrainedModel, checkpoint: Iterable[str]) -> dict[str, list[str]]:
    conversions = get_model_conversion_mapping(model)
    renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
    converters = [entry for entry in conversions if isinstance(entry, WeightConverter)]
    state, prefix = model.state_dict(), model.base_model_prefix
    stored_as = defaultdict(list)
    for name in checkpoint:
        renamed, pattern = rename_source_key(name, renamings, converters, prefix, state)
        # One stored tensor may be split into several.
        targets = next((each.target_patterns for each in converters if pattern in each.source_patterns), [""])
        for target in targets if renamed in state else []:
            stored_as[renamed.replace(targets[0], target)].append(name)
        if renamed not in state and name in state:
            stored_as[name].append(name)
    return dict(stored_as)


def tied_and_unsaved(model: PreTrainedModel, stored_as: Mapping[str, list[str]]) -> dict[str, str]:
    """For each, the stored name of its twin. Either of a tied pair may be the one that was saved."""
    pairs = [*model.all_tied_weights_keys.items()]
    return {
        tensor: stored_as[twin][0]
        for tensor, twin in [*pairs, *(reversed(pair) for pair in pairs)]
        if tensor not in stored_as and twin in stored_as
    }
