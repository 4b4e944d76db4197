"""The in-process back end: our decoder against transformers', passes that are shared, and int8 with real weights."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from rig.basics import SMALL_MODEL, shared, until
from rig.made import camera, make_record, player
from stillskip.bench import scenes
from stillskip.config import Watch
from stillskip.config.settings import DEFAULT_QUESTION_MODEL
from stillskip.llm import readings, scoring
from stillskip.llm.backends.base import CUT_SHORT
from stillskip.llm.backends.decoder import likeliest
from stillskip.llm.backends.local import LocalBackend
from stillskip.llm.backends.transformers_decoder import TransformersDecoder
from stillskip.llm.understanding import Interpreter
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompter
from stillskip.models.registry import family_named
from stillskip.records.frames import single_frame
from stillskip.watch.scores.criteria import criteria_of

QUESTIONS = ["Is there a person in this image?", "Is there a person lying on the ground?", "Why?"]


def frames(prompter, count):
    made = [make_record(seq, grid=(1, 2, 2), width=prompter.family.width) for seq in range(count)]
    return [single_frame(record, 0) for record in made]


@pytest.mark.parametrize("model_type", ["smolvlm", "qwen2_5_vl", "qwen3_vl"])
@torch.inference_mode()
def test_one_pass_over_many_frames_and_questions_gives_what_each_gives_alone(tiny, model_type):
    checkpoint = Checkpoint(tiny(model_type))
    prompter = Prompter(checkpoint)
    stock = TransformersDecoder(checkpoint, prompter.family, torch.device("cpu"), "float32")
    clips = [*([frame] for frame in frames(prompter, 2)), []]
    groups = [[prompter.build(records, question) for question in QUESTIONS] for records in clips]
    alone = [stock._log_probabilities(stock._in_turn([prompt])[0]) for group in groups for prompt in group]
    ours = LocalBackend(checkpoint, "cpu", "float32")._decoder
    torch.testing.assert_close(ours.ends(groups), torch.stack(alone), atol=1e-4, rtol=0)
    tokens = [
        [next(greedy) for _ in range(6)]
        for greedy in (each.continuation(groups[0][0], likeliest) for each in (ours, stock))
    ]
    assert tokens[0] == tokens[1]


def test_frames_that_wait_share_a_pass_and_a_bad_one_fails_alone(tiny, monkeypatch):
    backend = LocalBackend(Checkpoint(tiny()), "cpu", "float32")
    good, bad, other = frames(backend.prompter, 3)
    ends, passes = backend._decoder.ends, []

    def failing(groups):
        passes.append(len(groups))
        if any(group[0].records == [bad] for group in groups):
            raise RuntimeError("no")
        return ends(groups)

    monkeypatch.setattr(backend._decoder, "ends", failing)
    with ThreadPoolExecutor(3) as pool:
        backend._thread.submit(until, lambda: len(backend._waiting) == 3)
        results = [pool.submit(backend.first_tokens, [frame], ["Why?"]) for frame in (good, bad, other)]
    assert (passes, [result.exception() is None for result in results]) == ([3, 1, 1, 1], [True, False, True])
    assert list(backend.generate([good], "Why?", 2))[-1] == CUT_SHORT


def test_a_frame_of_a_higher_priority_goes_first_and_alone(tiny, monkeypatch):
    backend = LocalBackend(Checkpoint(tiny()), "cpu", "float32")
    *others, urgent = frames(backend.prompter, 3)
    urgent.meta["priority"], ends, passes = 1, backend._decoder.ends, []
    monkeypatch.setattr(backend._decoder, "ends", lambda own: passes.append([g[0].records for g in own]) or ends(own))
    with ThreadPoolExecutor(3) as pool:
        backend._thread.submit(until, lambda: len(backend._waiting) == 3)
        for count, frame in enumerate([*others, urgent]):
            until(lambda count=count: len(backend._waiting) == count)
            pool.submit(backend.first_tokens, [frame], ["Why?"])
    assert passes == [[[urgent]], [[each] for each in others]]


@pytest.mark.long
def test_the_small_model_keeps_its_odds_and_reaches_the_default_threshold(tmp_path):
    opening = scenes.opening(shared("footage/room.mp4"), tmp_path / "room.mkv", 31)
    with player(SMALL_MODEL) as playing:
        (record,) = playing.play(camera(opening, fps=0.1, ratio=0, reuse=False)).records
    stills = [single_frame(record, step) for step in (0, 1, 3)]
    watch = Watch(question="Is anybody there?")
    (asked,) = criteria_of(Interpreter(DEFAULT_QUESTION_MODEL), watch).own_questions

    def odds_and_scores(dtype):
        backend = LocalBackend(Checkpoint(SMALL_MODEL), "cpu", dtype)
        odds = [scoring.log_odds(top) for frame in stills for top in backend.first_tokens([frame], QUESTIONS[:2])]
        return np.array(odds), [readings.read(backend, frame, [asked])[asked] for frame in stills]

    exact, _ = odds_and_scores("float32")
    odds, (empty, *visits) = odds_and_scores("auto")
    assert np.abs(odds - exact).max() < 0.25
    assert empty < 0.49
    assert min(visits) > 0.7

    odds, (empty, *visits) = odds_and_scores("int8")
    assert 0 < np.abs(odds - exact).max() < 0.6
    assert empty < 0.49 < min(visits)


def test_logits_are_not_rounded_to_the_decoders_precision(tiny):
    stock = TransformersDecoder(Checkpoint(tiny()), family_named("smolvlm"), torch.device("cpu"), "bfloat16")
    hidden, weight = (30 * torch.randn(5, 64)).bfloat16(), stock._head.weight.detach()
    exact = (hidden.double() @ weight.double().T).log_softmax(-1)
    assert exact.min() < -32  # where bfloat16 moves in steps of 0.25
    torch.testing.assert_close(stock._log_probabilities(hidden).double(), exact, atol=1e-4, rtol=0)
    assert stock._decoder.get_input_embeddings().weight.dtype == torch.bfloat16
