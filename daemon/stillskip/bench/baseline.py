"""The other side, as LLM engines do it: PyAV, every frame through transformers' tower, then EVS.

It gets the same ingest processes as ours, its fastest dtype, and the best batch size found here.
"""

from functools import partial
from typing import Any

import torch
import transformers

from stillskip.bench.dense import DenseLoop, Encode
from stillskip.bench.measure import product_rate, timed
from stillskip.bench.peers import PeerLoad, PeerLoaded
from stillskip.errors import ModelError
from stillskip.models import Checkpoint, Family, family_of, precision
from stillskip.models.layers import Precision
from stillskip.models.transformers_tower import at_own_size, frame_rows
from stillskip.pipeline.device.links import Links, SupervisorChannel
from stillskip.pipeline.device.memory import decoder_bytes
from stillskip.pipeline.device.process import wait_for_load
from stillskip.pipeline.messages.child import run_child


def reference_rows(model: Any, family: Family, pixels: torch.Tensor) -> torch.Tensor:
    """transformers' own rows, `[steps, cells, width]`, for uint8 `[steps, frames, H, W, 3]`."""
    steps, frames, height, width, _ = pixels.shape
    mean, std = (torch.tensor(values, device=pixels.device) for values in (family.mean, family.std))
    video = ((pixels / 255 - mean) / std).to(model.dtype).permute(0, 1, 4, 2, 3)
    if not family.has_cache:
        rows = frame_rows(model, at_own_size(video[:, 0], model.config))
    elif family.name == "smolvlm":
        rows = model.model.connector(model.model.vision_model(pixel_values=video[:, 0]).last_hidden_state)
    elif family.name == "nemotron":
        features = model.vision_model(video.flatten(1, 2)).features
        rows = model.project_vision_features(features, height // family.patch, width // family.patch)
    else:
        merge, patch = family.merge, family.patch
        split = video.reshape(steps, frames, 3, height // family.cell, merge, patch, width // family.cell, merge, patch)
        patches = split.permute(0, 3, 6, 4, 7, 2, 1, 5, 8).reshape(-1, 3 * frames * patch**2)
        out = model.model.visual(
            patches, grid_thw=torch.tensor([[steps, height // patch, width // patch]], device=pixels.device)
        )
        rows = torch.cat([out.pooler_output, *(getattr(out, "deepstack_features", None) or [])], -1)
    return rows.reshape(steps, -1, family.width)


def tower_threads(load: PeerLoad, device: torch.device) -> int:
    torch.set_num_threads(load.threads or precision.default_threads(device))
    return torch.get_num_threads()


def load_model(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    """Without its language model's layers."""
    checkpoint.shards()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        checkpoint.folder, dtype=dtype, trust_remote_code=False, use_kernels=False
    )
    model.get_decoder().layers = torch.nn.ModuleList()
    model.to(device)
    # Weights are mapped lazily, and reading them from disk is start-up, not throughput.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def describe_peer(
    checkpoint: Checkpoint, device: torch.device, dtype: str, batch: int, cosine: float | None = None
) -> PeerLoaded:
    return PeerLoaded(
        checkpoint.name,
        checkpoint.revision,
        family_of(checkpoint),
        str(device),
        dtype,
        "bfloat16",
        torch.get_num_threads(),
        device.index,
        decoder_bytes(device),
        reuses=False,
        batch=batch,
        cosine=cosine,
    )


@torch.inference_mode()
def _best_batch(encode: Encode, shape: tuple[int, ...], device: torch.device) -> int:
    costs = {}
    # A size's last timing counts, so the earlier ones warm it up.
    for batch in sorted((1, 4, 8, 16, 32) * 3) if device.type == "cuda" else (1, 1, 2, 4):
        pixels = torch.randint(0, 256, (batch, *shape), dtype=torch.uint8, device=device)
        costs[batch] = timed(partial(encode, pixels), device) / batch
    return min(costs, key=lambda batch: costs[batch])


def serve(supervisor: SupervisorChannel, descriptors: list[int]) -> None:
    load = wait_for_load(supervisor)
    assert isinstance(load, PeerLoad)
    checkpoint, device = Checkpoint(load.model, load.revision), precision.choose_device(load.device)
    family, (width, height) = family_of(checkpoint), load.size
    tower_threads(load, device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        dtypes, side = [torch.bfloat16, torch.float16], 4096
    else:
        dtypes, side = [torch.float32, torch.bfloat16], 512
    dtype = max(dtypes, key=lambda dtype: product_rate(Precision(device, dtype, dtype), side))
    try:
        encode = partial(reference_rows, load_model(checkpoint, device, dtype), family)
    except ValueError:
        return supervisor.send(ModelError(f"transformers has no class for {checkpoint.name}; add --no-baseline"))
    batch = _best_batch(encode, (family.frames_per_step, height, width, 3), device)
    supervisor.send(model := describe_peer(checkpoint, device, str(dtype).removeprefix("torch."), batch))
    DenseLoop(Links(supervisor, *descriptors), encode, model, batch).run()


if __name__ == "__main__":
    run_child(serve)
