"""A tower that is the model's own vision code in transformers. It keeps no cache, and so takes only whole steps."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from safetensors import SafetensorError, safe_open
from torch.utils.flop_counter import FlopCounterMode

from stillskip.errors import ConfigError, ModelError
from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family
from stillskip.models.layers import Precision
from stillskip.models.tower import COLUMNS, SLOT, TABLE_ROW, Grid

_OF_THE_LLM = re.compile(r"(^|\.)(language_model|text_model|lm_head)\.")


class Measures(NamedTuple):
    """What a model's vision code takes and gives."""

    side: int  # in pixels
    across: int  # in tokens
    hidden: int


def _config(checkpoint: Checkpoint) -> Any:
    """With next to no language model."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_type = checkpoint.config.get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise ValueError(f"its type is {model_type!r}, which transformers {transformers.__version__} does not know")
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise ValueError(f"its type is {model_type!r}, which is no vision-language model")
    text = config.get_text_config()
    if "mrope_section" in (getattr(text, "rope_parameters", None) or {}):
        raise ValueError("its tokens have positions in several dimensions, which need a family of their own")
    if config.is_encoder_decoder or getattr(text, "cross_attention_layers", None):
        raise ValueError("its pictures feed cross-attention, and do not stand in the prompt")
    text.num_hidden_layers, text.vocab_size, text.pad_token_id = 0, 1, None
    return config


def _side(config: Any) -> int:
    size = getattr(config.vision_config, "image_size", None)
    sides = set(size) if isinstance(size, list | tuple) else {size}
    if len(sides) != 1 or not isinstance(side := sides.pop(), int):
        raise ValueError("its vision tower has no fixed, square image_size")
    return side


def at_own_size(pictures: torch.Tensor, config: Any) -> torch.Tensor:
    """Ours are whole cells, which a model's own need not be."""
    if pictures.shape[-1] == (side := _side(config)):
        return pictures
    return F.interpolate(pictures.float(), side, mode="bicubic", antialias=True).to(pictures.dtype)


def frame_rows(model: Any, pictures: torch.Tensor) -> torch.Tensor:
    """`[frames, tokens, hidden]`, for normalised `[frames, 3, side, side]`."""
    if hasattr(model.model, "get_video_features"):  # as clips of one frame. A separator may follow the square.
        rows = torch.stack(list(model.model.get_video_features(pictures[:, None]).pooler_output))
        return rows[:, : math.isqrt(rows.shape[1]) ** 2] if hasattr(model.model, "image_newline") else rows
    return torch.stack(list(model.model.get_image_features(pictures).pooler_output))


def measure(checkpoint: Checkpoint) -> Measures:
    """By running its code without any weights. Raises `ValueError` for a model that does not suit."""
    config = _config(checkpoint)
    side, hidden = _side(config), config.get_text_config().hidden_size
    try:
        with torch.device("meta"), torch.no_grad():
            model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
            frames, tokens, width = frame_rows(model, torch.empty(2, 3, side, side)).shape
    except (RuntimeError, LookupError, TypeError, AttributeError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0][:160]
        raise ValueError(f"its vision code does not run on plain square pictures ({cause})") from None
    if (frames, tokens, width) != (2, math.isqrt(tokens) ** 2, hidden) or tokens < 4:
        raise ValueError(f"a picture becomes {tokens} tokens {width} wide, which is no square of its LLM's embeddings")
    return Measures(side, math.isqrt(tokens), hidden)


def _vision_tensors(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for path in checkpoint.shards(lambda name: not _OF_THE_LLM.search(name)):
        try:
            with safe_open(path, "pt") as shard:
                names = [name for name in shard.keys() if not _OF_THE_LLM.search(name)]  # noqa: SIM118 (no dict)
                tensors |= {name: shard.get_tensor(name).clone() for name in names}
        except (SafetensorError, OSError) as error:
            raise ModelError(f"model {checkpoint.name}: {path.name} is damaged: {error}") from None
    for name, tensor in tensors.items():
        if name.endswith("weight") and (not tensor.is_floating_point() or tensor.element_size() < 2):
            raise ConfigError(f"model {checkpoint.name} has quantised weights ({name} is {tensor.dtype})")
    return tensors


class TransformersTower:
    """A model without its LLM, with as much of `Tower`'s interface as whole steps need. A cell is one patch."""

    per_cell = 1

    def __init__(self, checkpoint: Checkpoint, family: Family, precision: Precision) -> None:
        if precision.int8:
            raise ConfigError(f"dtype int8 is not available for {checkpoint.name}; use auto")
        self.family, self.precision, self.cache_dtype = family, precision, precision.dtype
        self.hidden, self.patch_values = family.hidden, 3 * family.cell**2
        config = _config(checkpoint)
        vars(config).pop("quantization_config", None)  # it may concern only the LLM, so the tensors are checked
        self._model, report = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)].from_pretrained(
            None,
            config=config,
            state_dict=_vision_tensors(checkpoint),
            dtype=precision.dtype,
            use_kernels=False,
            output_loading_info=True,
        )
        if missing := sorted(name for name in report["missing_keys"] if not _OF_THE_LLM.search(name)):
            raise ConfigError(f"model {checkpoint.name} lacks the tensor {missing[0]}")
        self._model.to(precision.device).eval()
        self._mean, self._std = (
            torch.tensor(values, device=precision.device).view(3, 1, 1) for values in (family.mean, family.std)
        )
        self._across = family.frame_size(1, 1, 1, None)[0] // family.cell

    def grid(self, rows: int, columns: int) -> Grid:
        patches = np.zeros((rows * columns, 1, COLUMNS), np.int32)
        patches[:, 0, SLOT] = patches[:, 0, TABLE_ROW] = np.arange(rows * columns)
        return Grid(rows, columns, patches, None, rows * columns)

    def cache_shape(self, grid: Grid) -> tuple[int, ...]:
        return (0,)

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """The rows of whole steps, from their uint8 `[cells, values in a cell]`."""
        across, cell = self._across, self.family.cell
        by_cell = pixels.view(-1, across, across, cell, cell, 3)
        pictures = by_cell.permute(0, 5, 1, 3, 2, 4).reshape(-1, 3, across * cell, across * cell) / 255
        normalised = at_own_size((pictures - self._mean) / self._std, self._model.config)
        return frame_rows(self._model, normalised.to(self.precision.dtype)).flatten(0, 1)

    def flops_per_cell(self, grid: Grid) -> int:
        with FlopCounterMode(display=False) as counter:
            self(torch.zeros(grid.cells, self.patch_values, dtype=torch.uint8, device=self.precision.device))
        return counter.get_total_flops() // grid.cells
