"""The vLLM plug-in, which adds `--load-format gangway`.

vLLM finds it by an entry point, and calls `register` in each of its processes.
"""

import copy
import time
from collections.abc import Iterator
from typing import Any

import torch
from vllm.distributed import get_tp_group
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight
from vllm.model_executor.model_loader.weight_utils import enable_tqdm
from vllm.platforms import current_platform

from ._errors import UnsupportedError
from ._loading import iterate

# The keys of `--model-loader-extra-config` that are Gangway's. The others are vLLM's to check.
_SETTINGS = ("device", "device_budget", "direct", "host_budget", "share", "threads", "timeout")


def register() -> None:
    register_model_loader("gangway")(GangwayModelLoader)


class GangwayModelLoader(DefaultModelLoader):  # type: ignore[misc]
    """Finds or downloads the files as vLLM does by default, and streams them to the device."""

    def __init__(self, load_config: Any) -> None:
        extra = dict(load_config.model_loader_extra_config)
        self._settings = {key: extra.pop(key) for key in _SETTINGS if key in extra}
        # vLLM refuses to look for the files of a format that is not its own.
        usual = copy.copy(load_config)
        usual.load_format, usual.model_loader_extra_config = "auto", extra
        super().__init__(usual)

    def _get_weights_iterator(self, source: Any) -> Iterator[tuple[str, torch.Tensor]]:
        if self.load_config.safetensors_load_strategy == "torchao":
            raise UnsupportedError("torchao's serialised tensors need vLLM's own load format")
        _, files, *_ = self._prepare_weights(
            source.model_or_path,
            source.subfolder,
            source.revision,
            source.fall_back_to_pt,
            source.allow_patterns_overrides,
        )
        settings = dict(self._settings)
        device = settings.pop("device", current_platform.device_type)
        # Sharing is a choice, because a rank that skips a load would leave the others waiting.
        if settings.pop("share", False) and (ranks := get_tp_group()).world_size > 1:
            settings["process_group"] = ranks.cpu_group if device == "cpu" else ranks.device_group

        if not self.counter_before_loading_weights:  # type: ignore[has-type]
            self.counter_before_loading_weights = time.perf_counter()
        weights = iterate(
            sorted(files),
            device,
            select=lambda name: not should_skip_weight(name, self.local_expert_ids),
            progress=enable_tqdm(self.load_config.use_tqdm_on_load),
            **settings,
        )
        return ((source.prefix + name, tensor) for name, tensor in weights)
