"""Passes of the language model at ever new lengths, as a worker's are, without cuDNN's attention and with it."""

import statistics
from functools import partial

import torch
from rig.made import make_record
from stillskip.bench.measure import timed
from stillskip.llm.backends.transformers_decoder import TransformersDecoder
from stillskip.models import Checkpoint
from stillskip.models.precision import choose_device
from stillskip.models.prompt import Prompter
from stillskip.models.registry import family_of
from stillskip.records.frames import single_frame

from gpu_stages import DEVICE, REHEARSAL, emit, model

PASSES = 3 if REHEARSAL else 12

if __name__ == "__main__":
    checkpoint, device = Checkpoint(model("smolvlm")), choose_device(DEVICE)
    prompter, decoder = Prompter(checkpoint), TransformersDecoder(checkpoint, family_of(checkpoint), device, "bfloat16")
    frame = single_frame(make_record(grid=(1, 8, 8), width=prompter.family.width), 0)
    passes = [[[prompter.build([frame], "Who?" + "?" * length)]] * 4 for length in range(1 + 2 * PASSES)]
    with torch.inference_mode():
        decoder.ends(passes.pop())
        for cudnn in (False, True):
            torch.backends.cuda.enable_cudnn_sdp(cudnn)
            seconds = [timed(partial(decoder.ends, passes.pop()), device) for _ in range(PASSES)]
            emit(cudnn=cudnn, median_ms=round(1000 * statistics.median(seconds), 2), max_ms=round(1000 * max(seconds)))
