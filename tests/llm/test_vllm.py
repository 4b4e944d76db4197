"""`make test-vllm`: a real vLLM server against the in-process back end."""

import contextlib
import json
import os

import numpy as np
import pytest
from rig.basics import SMALL_MODEL, Process, free_port, listening, shared, until
from rig.product import cli, lines
from stillskip.bench.random_models import write_random_checkpoint
from stillskip.config import Settings
from stillskip.llm.backends.local import LocalBackend
from stillskip.llm.backends.vllm import VllmBackend
from stillskip.models import Checkpoint
from stillskip.records.frames import single_frame

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


@contextlib.contextmanager
def serving(checkpoint, folder, *options):
    """Gives a function that waits for the server, and returns a back end for it."""
    port = free_port()
    command = [os.environ["STILLSKIP_VLLM"], "serve", checkpoint.folder, "--served-model-name", "served"]
    command += ["--api-key", "test-key", "--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--enforce-eager"]
    command += ["--max-model-len", 2048, "--max-num-seqs", 2, "--enable-prompt-embeds", "--enable-mm-embeds", *options]
    environment = {"VLLM_NO_USAGE_STATS": 1, "DO_NOT_TRACK": 1, "HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    environment |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"VLLM_CPU_KVCACHE_SPACE": 1, "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    server = Process(command, folder / "vllm.log", environment)

    def backend():
        until(lambda: listening(port) or server.process.poll() is not None, 900)
        assert server.process.poll() is None, server.text()[-6000:]
        return VllmBackend(checkpoint, Settings(engine=f"http://127.0.0.1:{port}/v1", engine_key="test-key"))

    try:
        yield backend
    finally:
        server.stop(timeout=60)  # not killed: it has to end its own children


def largest_error(local, remote, clips):
    (ours,), (theirs,) = (each.first_tokens(clips, ["Is there a person in this image?"]) for each in (local, remote))
    errors = [abs(ours[token] - theirs[token]) for token in ours.keys() & theirs.keys()]
    print([clip.counts for clip in clips], "largest error", np.max(errors))
    assert len(errors) >= 16
    return max(errors)


def test_first_token_log_probabilities_agree(redis, reader, tmp_path):
    checkpoint = Checkpoint(SMALL_MODEL)
    local = LocalBackend(checkpoint, "cpu", "float32")
    for name in ("preprocessor_config.json", "processor_config.json"):
        checkpoint.file(name)
    with serving(checkpoint, tmp_path, "--limit-mm-per-prompt", '{"image":0}') as backend:
        source = f"room={shared('footage/room.mp4')}"
        options = ["--model", SMALL_MODEL, "--redis", redis.url, "--http", "off", "--fps", 0.1, "--steps", 7]
        assert lines(cli("run", source, *options)) == []
        remote, records = backend(), list(reader.range("room"))
        assert any(0 in record.counts for record in records), [record.counts for record in records]
        for clips in (*([record] for record in records), records, [single_frame(records[0], 1)], []):
            assert largest_error(local, remote, clips) < 0.02
        assert len({"".join(each.generate(records[:1], "What happens?", 12)) for each in (local, remote)}) == 1


def test_a_tiny_qwen_gives_the_same_log_probabilities(redis, reader, video, tmp_path):
    folder = write_random_checkpoint(tmp_path / "qwen", "qwen3_vl", tiny=True)
    # This vLLM has a transformers before 5.25, and so would keep the template's markers around the clip's own.
    template, markers = folder / "chat_template.jinja", "<|vision_start|><|video_pad|><|vision_end|>"
    template.write_text(template.read_text().replace(markers, "<|video_pad|>"))
    sizes = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "processor_class": "Qwen3VLProcessor"}
    sizes["size"] = {"shortest_edge": 4096, "longest_edge": 2**18}
    (folder / "preprocessor_config.json").write_text(
        json.dumps(sizes | {"image_processor_type": "Qwen2VLImageProcessor"})
    )
    (folder / "video_preprocessor_config.json").write_text(
        json.dumps(sizes | {"video_processor_type": "Qwen3VLVideoProcessor"})
    )
    checkpoint = Checkpoint(str(folder))
    with serving(checkpoint, tmp_path, "--limit-mm-per-prompt", '{"image":0,"video":2}') as backend:
        options = ["--model", folder, "--redis", redis.url, "--http", "off", "--ratio", 0, "--steps", 3]
        assert lines(cli("run", f"cam={video}", *options, "--dtype", "float32")) == []
        local, remote, record = LocalBackend(checkpoint, "cpu", "float32"), backend(), next(reader.range("cam"))
        errors = [largest_error(local, remote, clips) for clips in ([record], [single_frame(record, 1)])]
        assert max(errors) < 1e-3
