"""`make test-vllm`: a real vLLM server against the in-process back end."""

import os

import numpy as np
import pytest
from rig.basics import SMALL_MODEL, Process, free_port, listening, shared, until
from rig.product import cli, lines
from stillskip.config import Settings
from stillskip.llm.local import LocalBackend
from stillskip.llm.vllm import VllmBackend
from stillskip.models import Checkpoint
from stillskip.records.frames import single_frame

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


def test_first_token_log_probabilities_agree(own, redis, reader, tmp_path):
    checkpoint, port = Checkpoint(SMALL_MODEL), free_port()
    local = LocalBackend(checkpoint, "cpu", "float32")
    for name in ("preprocessor_config.json", "processor_config.json"):
        checkpoint.file(name)
    command = [
        os.environ["STILLSKIP_VLLM"],
        "serve",
        checkpoint.folder,
        "--served-model-name",
        "smol",
        "--api-key",
        "test-key",
    ]
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--dtype",
        "float32",
        "--max-model-len",
        2048,
        "--max-num-seqs",
        2,
    ]
    command += [
        "--enforce-eager",
        "--enable-prompt-embeds",
        "--enable-mm-embeds",
        "--limit-mm-per-prompt",
        '{"image":0}',
    ]
    environment = {
        "VLLM_NO_USAGE_STATS": 1,
        "DO_NOT_TRACK": 1,
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": 1,
    }
    environment |= {"VLLM_CPU_KVCACHE_SPACE": 1, "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": 1}
    server = Process(command, tmp_path / "vllm.log", environment)
    try:
        source = f"room={shared('footage/room.mp4')}"
        assert (
            lines(
                cli(
                    "run",
                    source,
                    "--model",
                    SMALL_MODEL,
                    "--redis",
                    redis.url,
                    "--http",
                    "off",
                    "--fps",
                    0.1,
                    "--steps",
                    7,
                )
            )
            == []
        )
        until(lambda: listening(port) or server.process.poll() is not None, 900)
        assert server.process.poll() is None, server.text()
        remote = VllmBackend(checkpoint, Settings(engine=f"http://127.0.0.1:{port}/v1", engine_key="test-key"))
        records = list(reader.range("room"))
        assert any(0 in record.counts for record in records), [record.counts for record in records]
        for clips in (*([record] for record in records), records, [single_frame(records[0], 1)], []):
            (ours,), (theirs,) = (
                each.first_tokens(clips, ["Is there a person in this image?"]) for each in (local, remote)
            )
            errors = [abs(ours[token] - theirs[token]) for token in ours.keys() & theirs.keys()]
            print([clip.counts for clip in clips], "largest error", np.max(errors))
            assert len(errors) >= 18
            assert max(errors) < 0.02
        assert len({"".join(each.generate(records[:1], "What happens?", 12)) for each in (local, remote)}) == 1
    finally:
        server.stop(timeout=60)  # not killed: it has to end its own children
