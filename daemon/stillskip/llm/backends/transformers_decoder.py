"""`Decoder`s on transformers' language models, without their vision towers."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from stillskip.llm.backends.decoder import Choose, lay_out, trunk_length
from stillskip.models import Checkpoint
from stillskip.models.family import Family
from stillskip.models.prompt import Prompt


def _load(checkpoint: Checkpoint, family: Family, dtype: torch.dtype) -> Any:
    """No code is fetched from the hub, be it the model's own or a kernel."""
    checkpoint.shards()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if wrapped := family.wrapped_language_model(checkpoint.config):
        # Its own wrapper is code in the model's repository, but the language model inside is a stock one.
        model_class = getattr(transformers, wrapped[0])
        config = model_class.config_class(**wrapped[1])
        model = model_class.from_pretrained(
            checkpoint.folder, config=config, dtype=dtype, use_kernels=False, key_mapping={r"^language_model\.": ""}
        )
    else:
        model = transformers.AutoModelForImageTextToText.from_pretrained(
            checkpoint.folder, dtype=dtype, trust_remote_code=False, use_kernels=False
        )
    return model


class _Float32Head(torch.nn.Linear):
    """An output layer in float32.

    In bfloat16, logits from 16 to 32 would move in steps of 0.125, and an alert hangs on the difference of two. The
    weights may be the embedding's too, so the model's own layer cannot be converted.
    """

    def __init__(self, head: torch.nn.Linear, device: torch.device) -> None:
        super().__init__(head.in_features, head.out_features, head.bias is not None, device="meta")
        tensors = {name: each.to(device, torch.float32) for name, each in head.state_dict().items()}
        self.load_state_dict(tensors, assign=True)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.float())


class TransformersDecoder:
    """transformers' decoder in the given precision, with its output layer in float32."""

    def __init__(
        self, checkpoint: Checkpoint, family: Family, device: torch.device, precision: str, model: Any = None
    ) -> None:
        self.precision, self._device, self._dtype = precision, device, getattr(torch, precision)
        if device.type == "cuda":  # cuDNN's attention builds a plan for every new length, and ours are all new
            torch.backends.cuda.enable_cudnn_sdp(False)
        model = _load(checkpoint, family, self._dtype) if model is None else model
        self._head = _Float32Head(model.get_output_embeddings(), device)
        self._decoder = model.get_decoder().to(device).eval()
        # transformers renamed this argument, and the matching output.
        self._cache_name = (
            "cache" if "cache" in inspect.signature(self._decoder.forward).parameters else "past_key_values"
        )
        # A recurrent layer has one state for all that came before, so no mask can keep branches apart.
        kinds = set(getattr(self._decoder.config, "layer_types", None) or ["full_attention"])
        self._masks_work = not family.wrapped_language_model(checkpoint.config) and kinds == {"full_attention"}

    def _run(
        self, pieces: Sequence[tuple[Prompt, slice]], cache: Any = None, **options: Any
    ) -> tuple[torch.Tensor, Any]:
        """These parts of prompts, end to end. A part that begins its prompt has all of its rows."""
        ids = [token for prompt, part in pieces for token in prompt.input_ids[part]]
        positions = np.concatenate([prompt.position_ids[..., part] for prompt, part in pieces], -1)
        places, rows, offset = [], [], 0
        for prompt, part in pieces:
            if not part.start:
                places += (prompt.placeholders + offset).tolist()
                rows += [record.to_torch() for record in prompt.records]
                places += [each.at + offset for each in prompt.separators]
                rows += [torch.from_numpy(each.rows) for each in prompt.separators]
            offset += len(prompt.input_ids[part])
        return self._forward(ids, positions, cache, places, rows, **options)

    def _forward(
        self,
        ids: list[int],
        positions: np.ndarray,
        cache: Any,
        places: Sequence[int] = (),
        rows: Sequence[torch.Tensor] = (),
        **options: Any,
    ) -> tuple[torch.Tensor, Any]:
        embeds = self._decoder.get_input_embeddings()(torch.tensor([ids], device=self._device))
        is_row, levels = torch.zeros(embeds.shape[:2], dtype=torch.bool, device=self._device), []
        if rows:
            main, *levels = torch.cat([each.to(embeds) for each in rows]).split(embeds.shape[-1], dim=1)
            is_row[0, list(places)], embeds[0, list(places)] = True, main
        options |= {"visual_pos_masks": is_row, "deepstack_visual_embeds": levels} if levels else {}
        options |= {"position_ids": torch.from_numpy(positions).unsqueeze(-2).to(self._device), self._cache_name: cache}
        hidden, out = self._pass(embeds, is_row, options)
        return hidden, getattr(out, self._cache_name)

    def _pass(self, embeds: torch.Tensor, is_row: torch.Tensor, options: dict[str, Any]) -> tuple[torch.Tensor, Any]:
        """What `_logits` takes, for at least the last token; and all of the output."""
        out = self._decoder(inputs_embeds=embeds, use_cache=True, **options)
        return out.last_hidden_state[0], out

    def _logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._head(hidden)

    def _log_probabilities(self, hidden: torch.Tensor) -> torch.Tensor:
        """On the host, so that whatever went wrong on the device shows here."""
        return self._logits(hidden).log_softmax(-1).cpu()

    def ends(self, groups: Sequence[Sequence[Prompt]]) -> torch.Tensor:
        if not self._masks_work:
            return self._log_probabilities(torch.stack([end for group in groups for end in self._in_turn(group)]))
        pieces, trees = [], []
        for group in groups:
            shared = trunk_length(group)
            pieces += [(group[0], slice(0, shared)), *((prompt, slice(shared, None)) for prompt in group)]
            trees.append((0, [shared, *(len(prompt.input_ids) - shared for prompt in group)]))
        layouts = lay_out(trees)
        visible = torch.block_diag(*(layout.visible for layout in layouts)).to(self._device)
        hidden, _ = self._run(pieces, attention_mask=visible.to(self._dtype).log()[None, None])
        return self._log_probabilities(hidden[torch.cat([layout.ends for layout in layouts]).to(self._device)])

    def _in_turn(self, group: Sequence[Prompt]) -> list[torch.Tensor]:
        if len(group) == 1 or not group[0].records:
            return [self._run([(prompt, slice(0, None))])[0][-1] for prompt in group]
        shared = trunk_length(group)
        _, cache = self._run([(group[0], slice(0, shared))])
        return [self._run([(prompt, slice(shared, None))], copy.deepcopy(cache))[0][-1] for prompt in group]

    def continuation(self, prompt: Prompt, choose: Choose) -> Iterator[int]:
        hidden, cache = self._run([(prompt, slice(0, None))])
        position = prompt.position_ids[..., -1:]
        while True:
            yield (token := choose(self._logits(hidden[-1])))
            position = position + 1
            hidden, cache = self._forward([token], position, cache)


class WholeModelDecoder(TransformersDecoder):
    """For the generic family: the model's own forward pass, with whatever it does to masks and logits."""

    def __init__(self, checkpoint: Checkpoint, family: Family, device: torch.device, precision: str) -> None:
        self._model = _load(checkpoint, family, getattr(torch, precision))
        super().__init__(checkpoint, family, device, precision, self._model)
        self._model.set_output_embeddings(self._head)
        self._masks_work = False
        self._marks_pictures = "token_type_ids" in inspect.signature(self._model.forward).parameters

    def _pass(self, embeds: torch.Tensor, is_row: torch.Tensor, options: dict[str, Any]) -> tuple[torch.Tensor, Any]:
        if self._marks_pictures and options[self._cache_name] is None:  # all rows are in the first pass
            options = options | {"token_type_ids": is_row.long()}
        out = self._model(inputs_embeds=embeds, use_cache=True, logits_to_keep=1, **options)
        return out.logits[0], out

    def _logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden
