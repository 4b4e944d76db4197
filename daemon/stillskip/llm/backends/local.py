"""The in-process back end. One thread runs the model, and takes all the frames that wait for it in one pass."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from stillskip_kernels import int8

from stillskip.config.answer_schema import AnswerSchema
from stillskip.errors import DeviceFailed, EngineUnavailable, ModelError, RequestRefused
from stillskip.llm.backends.base import CUT_SHORT, TOP_TOKENS
from stillskip.llm.backends.decoder import Decoder, likeliest, trunk_length
from stillskip.llm.backends.faults import on_device
from stillskip.llm.backends.llama import is_plain_llama
from stillskip.llm.backends.routing import BackendRequest
from stillskip.models import Checkpoint
from stillskip.models.precision import choose_device, choose_precision, native_bfloat16
from stillskip.models.prompt import Prompt, Prompter
from stillskip.records import Record

Value = TypeVar("Value")
_CPU_TOKENS, _GPU_TOKENS = 384, 4096  # in a pass. On a CPU more would only keep the first frame waiting.
_NEEDS_FLOAT32 = 576  # the hidden size of SmolVLM2 256M, whose scores rounding moves enough to miss an alert


def _open_decoder(prompter: Prompter, device: torch.device, dtype: str) -> Decoder:
    checkpoint, family = prompter.checkpoint, prompter.family
    ours = device.type == "cpu" and family.name == "smolvlm" and is_plain_llama(checkpoint.config["text_config"])
    if ours and dtype in ("auto", "int8", "float32"):
        from stillskip.llm.backends.smol import SmolDecoder

        wants_int8 = dtype == "int8" or (dtype == "auto" and family.hidden != _NEEDS_FLOAT32)
        in_int8 = wants_int8 and int8.available()
        return SmolDecoder(prompter, choose_precision(device, "int8", family, "float32").int8 if in_int8 else None)
    from stillskip.llm.backends.transformers_decoder import TransformersDecoder, WholeModelDecoder

    if dtype in ("auto", "int8"):
        half = device.type == "cuda" and native_bfloat16(device) and family.hidden != _NEEDS_FLOAT32
        dtype = "bfloat16" if half else "float32"
    return (TransformersDecoder if family.has_cache else WholeModelDecoder)(checkpoint, family, device, dtype)


@dataclass(frozen=True, eq=False)
class _Waiting:
    """One frame's prompts, queued for the model's thread."""

    prompts: list[Prompt]
    result: Future[torch.Tensor]

    @property
    def priority(self) -> int:
        return max((record.meta.get("priority", 0) for record in self.prompts[0].records), default=0)

    @property
    def tokens(self) -> int:
        shared = trunk_length(self.prompts)
        return shared + sum(len(prompt.input_ids) - shared for prompt in self.prompts)


class LocalBackend:
    """A `Backend` in this process. If its GPU fails, it calls `on_failure`, and every call raises `DeviceFailed`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: str = "auto",
        dtype: str = "auto",
        threads: int | None = None,
        on_failure: Callable[[DeviceFailed], None] | None = None,
    ) -> None:
        self._on_failure, self._failure = on_failure, ""
        self.prompter, chosen = Prompter(checkpoint), choose_device(device)
        self.width, self._pass_tokens = (16, _GPU_TOKENS) if chosen.type == "cuda" else (2, _CPU_TOKENS)
        threads = threads or torch.get_num_threads()
        self._thread = ThreadPoolExecutor(1, "model", torch.set_num_threads, (threads,))
        too_large = ModelError(f"the language model of {checkpoint.name} does not fit in the device's free memory")
        load = partial(_open_decoder, self.prompter, chosen, dtype)
        self._decoder = self._thread.submit(on_device, load, too_large).result()
        self.name = f"{checkpoint.revision} in {self._decoder.precision}"
        self._context = (checkpoint.config.get("text_config") or checkpoint.config).get("max_position_embeddings")
        stops, tokenizer = checkpoint.json("generation_config.json").get("eos_token_id"), self.prompter.tokenizer
        self._stops = {*np.atleast_1d(stops or []).tolist(), tokenizer.eos_token_id, *tokenizer.all_special_ids}
        self._waiting: list[_Waiting] = []
        self._tokenizing = threading.Lock()

    def _infer(self, call: Callable[[], Value]) -> Value:
        if self._failure:
            raise DeviceFailed(self._failure)
        try:
            with torch.inference_mode():
                return on_device(call, EngineUnavailable("the language model is out of device memory"))
        except DeviceFailed as error:
            self._failure = str(error)
            if self._on_failure:
                self._on_failure(error)
            raise

    def _prompt(self, records: Sequence[Record], question: str) -> Prompt:
        with self._tokenizing:
            prompt = self.prompter.build(records, question)
        if self._context and len(prompt.input_ids) > self._context:
            raise RequestRefused(f"a prompt of {len(prompt.input_ids)} tokens is over the model's {self._context}")
        return prompt

    def _serve(self) -> None:
        batch: list[_Waiting] = []
        room = self._pass_tokens
        for waiting in sorted(self._waiting.copy(), key=lambda each: -each.priority):
            if batch and (waiting.tokens > room or waiting.priority < batch[0].priority):
                break
            batch.append(waiting)
            self._waiting.remove(waiting)
            room -= waiting.tokens
        if batch:
            self._answer(batch)

    def _answer(self, batch: list[_Waiting]) -> None:
        try:
            ends = self._infer(lambda: self._decoder.ends([each.prompts for each in batch]))
        except Exception as error:  # it goes to the one who caused it
            if len(batch) == 1:
                return batch[0].result.set_exception(error)
            for each in batch:
                self._answer([each])
            return
        for each, own in zip(batch, ends.split([len(each.prompts) for each in batch]), strict=True):
            each.result.set_result(own)

    def log_probabilities(self, records: Sequence[Record], questions: Sequence[str]) -> list[torch.Tensor]:
        """Per question, over the whole vocabulary."""
        waiting = _Waiting([self._prompt(records, question) for question in questions], Future())
        self._waiting.append(waiting)
        self._thread.submit(self._serve)
        return list(waiting.result.result())

    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        tops = [each.topk(TOP_TOKENS) for each in self.log_probabilities(records, questions)]
        decode = self.prompter.tokenizer.decode
        # Least likely first, so that of two tokens with one text the likelier stays.
        return [
            {decode([i]): p for i, p in zip(top.indices.tolist()[::-1], top.values.tolist()[::-1], strict=True)}
            for top in tops
        ]

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        """Frames that wait are served between its tokens."""
        greedy, said = self._decoder.continuation(self._prompt(records, question), likeliest), ""
        tokens: list[int] = []
        while (token := self._thread.submit(self._infer, greedy.__next__).result()) not in self._stops:
            if len(tokens) >= max_tokens:
                yield CUT_SHORT
                return
            tokens.append(token)
            # A character may take several tokens, and is held back until it is whole.
            if not (text := self.prompter.tokenizer.decode(tokens)).endswith("\ufffd"):
                yield text[len(said) :]
                said = text

    @cached_property
    def _grammar_tokenizer(self) -> Any:
        from llguidance.hf import from_tokenizer

        with self._tokenizing:
            return from_tokenizer(self.prompter.tokenizer)

    def generate_json(self, records: Sequence[Record], question: str, schema: AnswerSchema, max_tokens: int) -> Any:
        from stillskip.llm.backends.constrained import Constraint, parsed

        constraint = Constraint(self._grammar_tokenizer, schema, max_tokens)
        tokens = self._decoder.continuation(self._prompt(records, question), constraint)
        while not constraint.is_done:
            self._thread.submit(self._infer, tokens.__next__).result()
        return parsed(constraint.text)


def open_local(request: BackendRequest) -> LocalBackend:
    settings = request.settings
    return LocalBackend(request.checkpoint, settings.device, settings.dtype, request.threads, request.on_failure)
