"""The in-process back end: transformers' language model, without the vision tower."""

import copy
import inspect
import threading
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
import transformers

from stillskip.errors import EngineUnavailable, RequestRefused
from stillskip.llm.backend import TOP_TOKENS
from stillskip.models import Checkpoint
from stillskip.models.nemotron import text_config
from stillskip.models.precision import choose_device, native_bfloat16
from stillskip.models.prompt import Prompt, Prompter
from stillskip.records.record import Record


def _load(checkpoint: Checkpoint, family: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """The decoder and its output layer."""
    checkpoint.shards()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if family == "nemotron":
        # Its own wrapper is code in the model's repository, but the language model inside is a stock one.
        config = transformers.NemotronHConfig(**text_config(checkpoint.config))
        model = transformers.NemotronHForCausalLM.from_pretrained(
            checkpoint.folder, config=config, dtype=dtype, key_mapping={r"^language_model\.": ""}
        )
    else:
        model = transformers.AutoModelForImageTextToText.from_pretrained(
            checkpoint.folder, dtype=dtype, trust_remote_code=False
        )
    return model.get_decoder(), model.get_output_embeddings()


class LocalBackend:
    def __init__(self, checkpoint: Checkpoint, device: str = "auto", dtype: str = "auto") -> None:
        self.prompter = Prompter(checkpoint)
        self._device = choose_device(device)
        if dtype in ("auto", "int8"):
            dtype = "bfloat16" if self._device.type == "cuda" and native_bfloat16(self._device) else "float32"
        parts = _load(checkpoint, self.prompter.family.name, getattr(torch, dtype))
        self._decoder, self._head = (part.to(self._device).eval() for part in parts)
        # transformers renamed this argument, and the matching output.
        self._cache_name = (
            "cache" if "cache" in inspect.signature(self._decoder.forward).parameters else "past_key_values"
        )
        self._context = getattr(self._decoder.config, "max_position_embeddings", 2**31)
        stops = checkpoint.json("generation_config.json").get("eos_token_id")
        tokenizer = self.prompter.tokenizer
        self._stops = {*np.atleast_1d(stops or []).tolist(), tokenizer.eos_token_id, *tokenizer.all_special_ids}
        self._lock = threading.Lock()

    def _run(
        self, ids: Sequence[int], positions: np.ndarray, cache: Any, prompt: Prompt | None = None
    ) -> tuple[torch.Tensor, Any]:
        """The next token's log-probabilities, and the cache. With `prompt`, its rows replace the placeholders."""
        try:
            with self._lock, torch.inference_mode():
                embeds = self._decoder.get_input_embeddings()(torch.tensor([ids], device=self._device))
                extra = self._place_rows(embeds, prompt) if prompt and prompt.records else {}
                places = torch.from_numpy(positions).unsqueeze(-2).to(self._device)
                out = self._decoder(
                    inputs_embeds=embeds, position_ids=places, use_cache=True, **{self._cache_name: cache}, **extra
                )
                return self._head(out.last_hidden_state[0, -1]).float().log_softmax(-1), getattr(out, self._cache_name)
        except torch.OutOfMemoryError:
            raise EngineUnavailable("the language model is out of device memory") from None

    def _place_rows(self, embeds: torch.Tensor, prompt: Prompt) -> dict[str, Any]:
        rows = torch.cat([record.to_torch().to(embeds) for record in prompt.records])
        main, *levels = rows.split(embeds.shape[-1], dim=1)
        mask = torch.zeros(embeds.shape[:2], dtype=torch.bool, device=self._device)
        mask[0, prompt.placeholders.tolist()] = True
        embeds[mask] = main
        return {"visual_pos_masks": mask, "deepstack_visual_embeds": levels} if levels else {}

    def _prompt(self, records: Sequence[Record], question: str) -> Prompt:
        prompt = self.prompter.build(records, question)
        if len(prompt.input_ids) > self._context:
            raise RequestRefused(f"a prompt of {len(prompt.input_ids)} tokens is over the model's {self._context}")
        return prompt

    def log_probabilities(self, records: Sequence[Record], questions: Sequence[str]) -> list[torch.Tensor]:
        """Per question, over the whole vocabulary."""
        prompts = [self._prompt(records, question) for question in questions]
        first = prompts[0]
        if len(prompts) == 1 or not records:
            return [self._run(each.input_ids, each.position_ids, None, each)[0] for each in prompts]
        columns = zip(*(each.input_ids[:-1] for each in prompts), strict=False)
        shared = sum(1 for _ in takewhile(lambda ids: len(set(ids)) == 1, columns))
        _, cache = self._run(first.input_ids[:shared], first.position_ids[..., :shared], None, first)
        return [self._run(p.input_ids[shared:], p.position_ids[..., shared:], copy.deepcopy(cache))[0] for p in prompts]

    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        tops = [each.topk(TOP_TOKENS) for each in self.log_probabilities(records, questions)]
        decode = self.prompter.tokenizer.decode
        # Least likely first, so that of two tokens with one text the likelier stays.
        return [
            {decode([i]): p for i, p in zip(top.indices.tolist()[::-1], top.values.tolist()[::-1], strict=True)}
            for top in tops
        ]

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        prompt = self._prompt(records, question)
        scores, cache = self._run(prompt.input_ids, prompt.position_ids, None, prompt)
        tokens: list[int] = []
        said = ""
        while (token := int(scores.argmax())) not in self._stops:
            tokens.append(token)
            # A character may take several tokens, and is held back until it is whole.
            if not (text := self.prompter.tokenizer.decode(tokens)).endswith("\ufffd"):
                yield text[len(said) :]
                said = text
            if len(tokens) >= max_tokens:
                return
            scores, cache = self._run([token], prompt.position_ids[..., -1:] + len(tokens), cache)
