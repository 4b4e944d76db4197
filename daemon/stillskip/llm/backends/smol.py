"""A `Decoder` for SmolVLM on a CPU, on our own `Llama`."""

from collections.abc import Callable, Iterator, Sequence

import torch
from stillskip_kernels.int8 import Kernel

from stillskip.llm.backends.decoder import Choose, common_length, trunk_length
from stillskip.llm.backends.llama import Llama, Tree
from stillskip.models.prompt import Prompt, Prompter
from stillskip.models.smolvlm import FRAME_END, FRAME_START
from stillskip.models.weights import Weights

_SAMPLE_ROWS = 64
_SAMPLE_QUESTIONS = (
    "Is there a dog in this image?",
    "Is the door open? Answer yes or no.",
    "Describe in one sentence what happens.",
    "How many boats can you see on the water?",
    "Has anyone left a parcel by the gate?",
)


def _sample_rows(weights: Weights) -> torch.Tensor:
    """What the tower's last layers make of noise. As a calibration, that is as good as a real frame."""
    gain, bias = (weights[f"vision_model.post_layernorm.{part}"] for part in ("weight", "bias"))
    projection = weights["connector.modality_projection.proj.weight"]
    shape = _SAMPLE_ROWS, projection.shape[1] // len(gain), len(gain)
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * gain + bias).flatten(1) @ projection.T


class SmolDecoder:
    """A `Decoder` for SmolVLM's language model, in float32 or int8."""

    def __init__(self, prompter: Prompter, kernel: Kernel | None) -> None:
        self.precision = "int8" if kernel else "float32"

        def sample(embed: Callable[[Sequence[int]], torch.Tensor]) -> Tree:
            rows = _sample_rows(Weights(prompter.checkpoint, ("vision_model.", "connector.")))
            questions = [embed(prompter.encode(question + prompter.after)) for question in _SAMPLE_QUESTIONS]
            return Tree([], torch.cat([rows, embed(prompter.encode(FRAME_END))]), questions)

        self._llama = Llama(prompter.checkpoint, kernel, prompter.encode(prompter.before + FRAME_START), sample)

    def _tree(self, prompts: Sequence[Prompt], trunk_end: int) -> Tree:
        first, llama = prompts[0], self._llama
        known = common_length([first.input_ids[: trunk_end - 1], llama.opening])
        trunk = llama.embed(first.input_ids[known:trunk_end])
        if first.records:
            trunk[first.placeholders - known] = torch.cat([record.to_torch() for record in first.records]).float()
        branches = [llama.embed(rest) for prompt in prompts if (rest := prompt.input_ids[trunk_end:])]
        return Tree(llama.opened(known), trunk, branches)

    def ends(self, groups: Sequence[Sequence[Prompt]]) -> torch.Tensor:
        return self._llama.run([self._tree(group, trunk_length(group)) for group in groups])[0]

    def continuation(self, prompt: Prompt, choose: Choose) -> Iterator[int]:
        tree = self._tree([prompt], len(prompt.input_ids))
        while True:
            log_probabilities, past = self._llama.run([tree])
            yield (token := choose(log_probabilities[0]))
            tree = Tree(past, self._llama.embed([token]))
