"""transformers' `from_pretrained`, with Gangway doing the reading.

transformers builds the model and decides what becomes of each weight, so its renamings, joins,
types and ties all apply. It gets a state dict of weights that are still on their way, in the form
that it reads safetensors' lazy slices in. So the model is built while the weights load.
"""

import contextlib
import copy
import os
import pathlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import torch

from .. import _dtypes, _native
from .._errors import CancelledError, CheckpointError, UnsupportedError
from .._load import Load
from .._loading import DEFAULT_BUDGET
from .._options import Options, Path
from . import _memory

# These make transformers place or find the weights by itself.
_REFUSED = (
    *("device_map", "device_mesh", "distributed_config", "tp_plan", "tp_size"),
    *("gguf_file", "state_dict", "variant"),
)
_OWN_OPTIONS = ("progress", "process_group", "timeout", "host_budget", "threads", "direct")


def from_pretrained(
    cls: Any, path: Path, *model_args: Any, device: object = "cuda:0", **keywords: Any
) -> Any:
    """Gives the model that `cls.from_pretrained(path, device_map=device)` gives, but faster.

    Args:
        cls: A model class of transformers 5, or one of its `Auto` classes.
        path: A model's folder, its folder in the Hugging Face cache, or a file of weights beside
            a `config.json`. Nothing is downloaded.
        model_args: For the model's constructor.
        device: `"cpu"` or one GPU.
        keywords: `progress`, `process_group`, `timeout`, `host_budget`, `threads` and `direct` are
            as for `gangway.load`. The rest, such as `dtype` and `config`, go to transformers.
    """
    options: Options = {key: keywords.pop(key) for key in _OWN_OPTIONS if key in keywords}  # type: ignore[assignment]
    with Load(options) as loading:
        for key in _REFUSED:
            if keywords.pop(key, None) is not None:
                raise UnsupportedError(f"Gangway's from_pretrained does not take {key}=")
        target = _memory.Torch(device)
        subfolder = keywords.pop("subfolder", "")
        given = pathlib.Path(path, subfolder) if subfolder else path
        plan = loading.open(given)
        folder, choice = plan.folder() or pathlib.Path(given), dict(keywords)
        # A model's own class lets keywords override the generation config too. An `Auto` one does not.
        overrides = dict(keywords) if issubclass(cls, torch.nn.Module) else {}
        cls, config, keywords = _configure(cls, folder, keywords)
        if os.path.isdir(given) and (files := _files_named_by(config, folder)):
            plan = loading.open(files)
        _check_choice(given, folder, _first_file(given, plan), choice)

        if getattr(config, "quantization_config", None) or keywords.get("quantization_config"):
            keywords["device_map"] = {"": target.place}  # Quantizers need to know.
        # Weights that transformers is going to replace with others must not all be there at once.
        is_replaced = "device_map" in keywords or _is_cast(plan, config, keywords)
        tensors = loading.stream(plan, target, DEFAULT_BUDGET if is_replaced else None)
        with _Arrivals(tensors, target.place, loading.stop) as arrivals:
            weights = {name: _Weight(name, *it, arrivals) for name, it in plan.tensors().items()}
            result = cls.from_pretrained(
                None, *model_args, config=config, state_dict=weights, **keywords
            )
        model = result[0] if keywords.get("output_loading_info") else result
        # transformers made what the checkpoint lacks, such as rotary tables, on the host.
        torch.nn.Module.to(model, target.place)
        model.name_or_path = model.config.name_or_path = os.fspath(path)
        if keywords.get("generation_config") is None and model.can_generate():
            model.generation_config = _generation_config(folder, overrides)
    return result


def _first_file(path: Path, plan: _native.Plan) -> pathlib.Path:
    if (file := plan.first_file()) is None:
        raise CheckpointError(f"{os.fspath(path)} holds no tensors")
    return file


def _files_named_by(config: Any, folder: pathlib.Path) -> list[pathlib.Path]:
    """What to open, if the config names its weights or its class has more files of them."""
    extra = [folder / it for it in getattr(type(config), "extra_files", ())]
    extra = [it for it in extra if it.exists()]
    if not (named := getattr(config, "transformers_weights", None)):
        return [folder, *extra] if extra else []
    if not pathlib.Path(os.path.abspath(folder / named)).is_relative_to(os.path.abspath(folder)):
        raise CheckpointError(f"the config's transformers_weights, {named!r}, is outside {folder}")
    return [folder / named, *extra]


def _check_choice(
    path: Path, folder: pathlib.Path, file: pathlib.Path, keywords: dict[str, Any]
) -> None:
    """Gangway has chosen the weights. This refuses them if transformers would take others."""
    if not os.path.isdir(path):
        return
    wanted, revision = keywords.get("use_safetensors"), keywords.get("revision")
    if wanted is not None and bool(wanted) != (file.suffix == ".safetensors"):
        raise UnsupportedError(f"use_safetensors={wanted} rules out {file}: name a file in path")
    if revision not in (None, "main") and os.path.isdir(os.path.join(path, "snapshots")):
        raise UnsupportedError(f"for revision={revision!r}, name that snapshot's folder in path")
    if (folder / "adapter_config.json").exists():
        raise UnsupportedError(
            f"{folder} holds an adapter: name the base model's file or index in path, "
            "and then call the model's load_adapter"
        )


def _configure(
    cls: Any, folder: os.PathLike[str], keywords: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """The model's own class, its config, and the keywords that the config did not take."""
    import transformers

    if int(transformers.__version__.partition(".")[0]) < 5:
        raise UnsupportedError(f"this needs transformers 5, and not {transformers.__version__}")
    is_auto = not issubclass(cls, transformers.PreTrainedModel)
    config = keywords.pop("config", None)
    if not isinstance(config, transformers.PreTrainedConfig):
        # The config would take these as they are, and the model has to interpret them.
        interpreted = ("dtype", "torch_dtype", "quantization_config", "trust_remote_code")
        kept = {key: keywords.pop(key) for key in interpreted if key in keywords}
        if is_auto:
            keywords["trust_remote_code"] = kept.get("trust_remote_code")
        reader = transformers.AutoConfig if is_auto else cls.config_class
        config, keywords = reader.from_pretrained(
            config or folder, return_unused_kwargs=True, **keywords
        )
        keywords.pop("name_or_path", None)
        keywords.update(kept)
    if is_auto:
        cls, config = _own_class(cls, config, keywords.get("trust_remote_code"))
    return cls, config, keywords


def _own_class(auto: Any, config: Any, trust_remote_code: bool | None) -> tuple[Any, Any]:
    """What an `Auto` class would choose. Its own `from_pretrained` needs a path to do that."""
    from transformers.models.auto.auto_factory import _get_model_class

    if type(config) in auto._model_mapping and not trust_remote_code:
        cls = _get_model_class(config, auto._model_mapping)
    else:
        with torch.device("meta"):
            cls = type(auto.from_config(copy.deepcopy(config), trust_remote_code=trust_remote_code))
    # A causal model of a multimodal checkpoint takes only the text's part of the config.
    if cls.config_class is config.sub_configs.get("text_config", ()):
        config, whole = config.get_text_config(), config
        if quantization := getattr(whole, "quantization_config", None):
            config.quantization_config = quantization
    return cls, config


def _is_cast(plan: _native.Plan, config: Any, keywords: dict[str, Any]) -> bool:
    """Whether the model's type differs from that of most of the checkpoint."""
    wanted = keywords.get("dtype") or keywords.get("torch_dtype") or "auto"
    if wanted == "auto" and (wanted := getattr(config, "dtype", None)) is None:
        return False
    counts = Counter[str]()
    for shape, dtype in plan.tensors().values():
        counts[dtype] += prod(shape)
    commonest = _dtypes.COMMON_NAMES.get(counts.most_common(1)[0][0])
    return str(wanted).removeprefix("torch.") != commonest


def _generation_config(folder: os.PathLike[str], overrides: dict[str, Any]) -> Any:
    from transformers import GenerationConfig

    settings = {key: it for key, it in overrides.items() if key in vars(GenerationConfig())}
    if os.path.exists(os.path.join(folder, "generation_config.json")):
        return GenerationConfig.from_pretrained(folder, **settings)
    # Older models keep these settings in their main config.
    return GenerationConfig.from_pretrained(
        folder, config_file_name="config.json", _from_model_config=True, **settings
    )


class _Arrivals:
    """Gives transformers' threads the weights in any order, while they come in file order."""

    def __init__(
        self,
        tensors: Iterator[tuple[str, torch.Tensor]],
        device: torch.device,
        stop: Callable[[], None],
    ) -> None:
        self._tensors, self._stop = tensors, stop
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._early: dict[str, torch.Tensor] = {}
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> "_Arrivals":  # noqa: PYI034
        return self

    def __exit__(self, type_: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, Exception):
            self._stop()  # Ctrl-C does not wait for the weights that are being taken.
        with self._lock:
            failure, self._failure = self._failure, CancelledError("the load has ended")
            self._early.clear()
        if failure is not None and not isinstance(error, KeyboardInterrupt):
            # transformers may have taken it for a weight that does not convert.
            raise failure
        if error is None:
            # A file that changed is found, and the other ranks are served, only at the end.
            for _ in self._tensors:
                pass

    def take(self, name: str, dtype: torch.dtype | None) -> torch.Tensor:
        on_stream = torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext()
        with on_stream:
            with self._lock:
                while name not in self._early:
                    if self._failure is not None:
                        raise self._failure
                    try:
                        self._early.update([next(self._tensors)])
                    except BaseException as error:  # noqa: BLE001 (the loop raises it)
                        self._failure = error
                tensor = self._early.pop(name)
            return tensor.to(dtype=dtype)


class _Weight:
    """A weight that is on its way. transformers takes it as `weight[...].to(device, dtype)`."""

    def __init__(self, name: str, shape: list[int], dtype: str, arrivals: _Arrivals) -> None:
        self._name, self._stored_dtype, self._arrivals = name, dtype, arrivals
        self.shape, self.dtype = torch.Size(shape), _memory.torch_dtype(dtype)

    def get_shape(self) -> list[int]:
        return list(self.shape)

    def get_dtype(self) -> str:
        return self._stored_dtype

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def __getitem__(self, index: object) -> "_Weight":
        if index is not Ellipsis:
            raise UnsupportedError("Gangway's from_pretrained loads whole weights, and no slices")
        return self

    def to(self, device: object = None, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The weight stays where it was loaded.

        transformers is given no `device_map`, and so asks for the host. With one it would need
        accelerate, and would reserve the model's size on the GPU a second time.
        """
        return self._arrivals.take(self._name, dtype)
