"""The language model's pass over a frame and a question, ours beside OpenVINO's, with float32's as the truth."""

import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from stillskip.bench.openvino_peer import compiled_in_int8
from stillskip.llm.backends.local import LocalBackend
from stillskip.records import Record

_ROUNDS = 5


class _NextToken(torch.nn.Module):
    """transformers' decoder, from a prompt's embeddings to the log-probabilities of the token after it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.head = model.get_decoder(), model.get_output_embeddings()

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        length = embeddings.shape[1]
        causal = torch.full((1, 1, length, length), -1e4).triu(1)
        states = self.decoder(inputs_embeds=embeddings, attention_mask=causal, use_cache=False, return_dict=False)[0]
        return torch.log_softmax(self.head(states[0, -1]), 0)


@torch.no_grad()
def compare_passes(backend: LocalBackend, frame: Record, question: str, threads: int) -> dict[str, Any]:
    """The sides take turns, and each one's best round counts."""
    prompt = backend.prompter.build([frame], question)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        backend.prompter.checkpoint.folder, dtype=torch.float32, trust_remote_code=False, use_kernels=False
    )
    embeddings = model.get_input_embeddings()(torch.tensor([prompt.input_ids]))
    embeddings[0, prompt.placeholders] = frame.to_torch().float()
    module = _NextToken(model).eval()
    exact, compiled = module(embeddings), compiled_in_int8(module, [embeddings.numpy()], threads, static=False)
    sides: dict[str, Callable[[], torch.Tensor]] = {
        "stillskip": lambda: backend.log_probabilities([frame], [question])[0],
        "openvino": lambda: torch.from_numpy(compiled(embeddings.numpy())[0]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(_ROUNDS):
        for name, run in sides.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    figures: dict[str, Any] = {
        name: {"ms": round(1000 * min(seconds[name]), 1), "kl": round(float(exact.exp() @ (exact - run())), 4)}
        for name, run in sides.items()
    }
    return figures | {"over_openvino": round(min(seconds["openvino"]) / min(seconds["stillskip"]), 2)}
