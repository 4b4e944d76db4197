"""Quantised weights on disk."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from rig.made import make_record, step
from safetensors.torch import load_file, save_file
from stillskip.llm.backends import llama
from stillskip.llm.backends.local import LocalBackend
from stillskip.models import Checkpoint, calibration, prepared
from stillskip.pipeline.device.encoder import Encoder
from stillskip.records import single_frame
from stillskip_kernels import int8
from structlog.testing import capture_logs

pytestmark = pytest.mark.skipif(not int8.available(), reason="needs an x86 processor with AVX2")
PIXELS = np.random.default_rng(0).integers(0, 256, (1, 128, 128, 3), np.uint8)


@pytest.fixture
def kept(tmp_path, monkeypatch):
    (folder := tmp_path / "kept").mkdir()
    monkeypatch.setattr(prepared, "cached_assets_path", lambda *parts: folder)
    return folder


def rows(model):
    encoder = Encoder(Checkpoint(str(model)), "cpu", "int8")
    return step(encoder, encoder.track((2, 2)), PIXELS)


def answer(model):
    backend = LocalBackend(Checkpoint(model), "cpu", "int8")
    frame = single_frame(make_record(grid=(1, 2, 2), width=backend.prompter.family.width), 0)
    return backend.log_probabilities([frame], ["Why?"])[0]


def test_a_second_start_calibrates_nothing_and_gives_the_same_numbers(small, kept, monkeypatch):
    first = rows(small), answer(small)
    monkeypatch.setattr(calibration, "_calibrate", None)
    monkeypatch.setattr(llama.Llama, "_calibrate", lambda *given: pytest.fail("it calibrates again"))
    assert (torch.equal(rows(small), first[0]), torch.equal(answer(small), first[1])) == (True, True)
    assert sorted(path.name.split("-")[0] for path in kept.iterdir()) == ["llm", "tower"]


def test_the_weights_are_mapped_from_the_file(small, kept):
    encoder = Encoder(Checkpoint(small), "cpu", "int8")
    if encoder.precision.int8.name != "onednn":  # which makes a copy of its own
        assert str(next(kept.iterdir())) in Path("/proc/self/maps").read_text()
    assert encoder.precision.name == "int8"


@pytest.mark.parametrize("damage", ["one bit", "cut short", "empty"])
def test_a_damaged_file_is_made_again(small, kept, damage):
    expected, (path,) = rows(small), kept.iterdir()
    whole = bytearray(sound := path.read_bytes())
    weights = max((each for pack in torch.load(path).values() for each in pack.values()), key=lambda each: each.nbytes)
    whole[sound.index(weights.numpy().tobytes()) + weights.nbytes // 2] ^= 64
    path.unlink()
    path.write_bytes({"one bit": whole, "cut short": sound[: len(sound) // 2], "empty": b""}[damage])
    assert torch.equal(rows(small), expected)
    assert prepared._read(path) is not None


def test_other_weights_kernels_or_code_have_files_of_their_own(small, kept, tmp_path, monkeypatch):
    model = Path(shutil.copytree(small, tmp_path / "model"))
    before = rows(model)
    tensors = load_file(shard := next(model.glob("*.safetensors")))
    save_file({name: -each if "fc1" in name else each.clone() for name, each in tensors.items()}, shard)
    assert not torch.equal(rows(model), before)
    (tmp_path / "more.py").write_text("pass")
    monkeypatch.setattr(prepared, "_CODE", (*prepared._CODE, tmp_path))
    rows(model)
    for kernel in ("avx2", "onednn"):
        prepared.prepared("tower", Checkpoint(small), kernel, lambda: {"layer": {"shape": torch.ones(2)}})
    assert len(list(kept.iterdir())) == 5


def test_a_folder_that_cannot_be_written_costs_only_time(small, kept):
    expected = rows(small)
    shutil.rmtree(kept)
    with capture_logs() as logs:
        assert torch.equal(rows(small), expected)
    assert ["cannot be kept" in line["event"] for line in logs] == [True]


def test_what_is_long_unused_is_removed(small, kept):
    for name in ("old", "recent"):
        (kept / name).write_text("weights")
    os.utime(kept / "old", (0, 0))
    rows(small)
    assert sorted(path.name.split("-")[0] for path in kept.iterdir()) == ["recent", "tower"]
