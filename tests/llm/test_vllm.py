"""`make test-vllm`: a real vLLM server against the in-process back end."""

import contextlib
import json
import math
import os
import statistics
import time
import uuid
from dataclasses import replace

import httpx2
import jsonschema
import numpy as np
import pytest
from rig.basics import SMALL_MODEL, Process, free_port, listening, shared, until
from rig.product import cli, lines
from stillskip.bench import scenes
from stillskip.bench.random_models import write_random_checkpoint
from stillskip.config import Settings
from stillskip.config.answer_schema import AnswerSchema
from stillskip.coord import key
from stillskip.llm.adapters import vllm_messages
from stillskip.llm.backends.local import LocalBackend
from stillskip.llm.backends.vllm import VllmBackend
from stillskip.models import Checkpoint
from stillskip.records.frames import single_frame, single_frames

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


@contextlib.contextmanager
def serving(checkpoint, folder, *options, **variables):
    """Gives a function that waits for the server, and returns a back end for it."""
    port = free_port()
    command = [os.environ["STILLSKIP_VLLM"], "serve", checkpoint.folder, "--served-model-name", "served"]
    command += ["--api-key", "test-key", "--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--enforce-eager"]
    command += ["--max-model-len", 2048, "--max-num-seqs", 2, "--enable-prompt-embeds", "--enable-mm-embeds", *options]
    environment = {"VLLM_NO_USAGE_STATS": 1, "DO_NOT_TRACK": 1, "HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    environment |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"VLLM_CPU_KVCACHE_SPACE": 1, "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    server = Process(command, folder / "vllm.log", environment | variables)

    def backend():
        until(lambda: listening(port) or server.process.poll() is not None, 900)
        assert server.process.poll() is None, server.text()[-6000:]
        return VllmBackend(checkpoint, Settings(engine=f"http://127.0.0.1:{port}/v1", engine_key="test-key"))

    try:
        yield backend
    finally:
        server.stop(timeout=60)  # not killed: it has to end its own children


def difference(ours, theirs):
    errors = [abs(ours[token] - theirs[token]) for token in ours.keys() & theirs.keys()]
    assert len(errors) >= 16
    return max(errors)


def largest_error(local, remote, clips):
    (ours,), (theirs,) = (each.first_tokens(clips, ["Is there a person in this image?"]) for each in (local, remote))
    print([clip.counts for clip in clips], "largest error", error := difference(ours, theirs))
    return error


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
        schema = {"type": "object", "properties": {"seen": {"type": "string"}, "people": {"type": "integer"}}}
        answer = remote.generate_json(records[:1], "What happens?", AnswerSchema.of(schema), max_tokens=4)
        jsonschema.validate(answer, schema | {"required": ["seen", "people"]})


def tiny_qwen(folder, model_type):
    write_random_checkpoint(folder, model_type, tiny=True)
    is_qwen3 = model_type == "qwen3_vl"
    if is_qwen3:  # this vLLM's transformers is before 5.25, and so would keep the template's markers around the clip's
        template, markers = folder / "chat_template.jinja", "<|vision_start|><|video_pad|><|vision_end|>"
        template.write_text(template.read_text().replace(markers, "<|video_pad|>"))
    sizes = {"patch_size": 16 if is_qwen3 else 14, "temporal_patch_size": 2, "merge_size": 2}
    sizes |= {"processor_class": "Qwen3VLProcessor" if is_qwen3 else "Qwen2_5_VLProcessor"}
    sizes |= {"size": {"shortest_edge": 4096, "longest_edge": 2**20 if is_qwen3 else 2**17}}
    video = {"video_processor_type": "Qwen3VLVideoProcessor" if is_qwen3 else "Qwen2VLVideoProcessor"}
    (folder / "preprocessor_config.json").write_text(
        json.dumps(sizes | {"image_processor_type": "Qwen2VLImageProcessor"})
    )
    (folder / "video_preprocessor_config.json").write_text(json.dumps(sizes | video))
    return Checkpoint(str(folder))


def test_without_the_connector_a_tiny_qwen_is_sent_its_rows(redis, reader, video, tmp_path):
    checkpoint = tiny_qwen(tmp_path / "qwen", "qwen3_vl")
    with serving(checkpoint, tmp_path, "--limit-mm-per-prompt", '{"image":0,"video":2}') as backend:
        options = ["--model", checkpoint.folder, "--redis", redis.url, "--http", "off", "--ratio", 0, "--steps", 3]
        assert lines(cli("run", f"cam={video}", *options, "--dtype", "float32")) == []
        local, remote, record = LocalBackend(checkpoint, "cpu", "float32"), backend(), next(reader.range("cam"))
        errors = [largest_error(local, remote, clips) for clips in ([record], [single_frame(record, 1)])]
        assert (max(errors) < 1e-3, remote._server.connector) == (True, None)


class Routes:
    """Sends one server the same question by either route."""

    def __init__(self, backend):
        self._prompter = backend.prompter
        self._url = f"{backend._settings.engine.get_secret_value()}/chat/completions"
        self._client = httpx2.Client(headers={"Authorization": "Bearer test-key"}, timeout=120)

    def body(self, clips, by_reference, question="Who?"):
        messages = vllm_messages(self._prompter.build(clips, question), self._prompter.family, by_reference)
        options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 20, "cache_salt": uuid.uuid4().hex}
        return {"model": "served", "messages": messages} | options

    def post(self, body):
        return self._client.post(self._url, json=body)

    def ask(self, clips, by_reference):
        """The first token's log-probabilities, the request's bytes, and the seconds with building it."""
        started = time.perf_counter()
        reply = self.post(self.body(clips, by_reference))
        seconds = time.perf_counter() - started
        assert reply.status_code == 200, reply.text
        top = reply.json()["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return {each["token"]: each["logprob"] for each in top}, len(reply.request.content), seconds


CONNECTOR = {
    "ec_connector": "StillskipConnector",
    "ec_connector_module_path": "stillskip.llm.vllm_connector.connector",
    "ec_role": "ec_consumer",
}


@pytest.mark.parametrize(("model_type", "ratio"), [("qwen3_vl", 0.5), ("qwen3_vl", 0), ("qwen2_5_vl", 0.5)])
def test_the_connector_gives_the_same_log_probabilities_from_an_id(redis, reader, tmp_path, model_type, ratio):
    checkpoint = tiny_qwen(tmp_path / "qwen", model_type)
    server = ["--limit-mm-per-prompt", '{"image":0,"video":3}', "--ec-transfer-config", json.dumps(CONNECTOR)]
    server += ["--video-pruning-rate", ratio] if ratio else []
    with serving(checkpoint, tmp_path, *server, STILLSKIP_REDIS=redis.url) as backend:
        video = scenes.write_video(tmp_path / "garden.mp4", scenes.garden(40, (448, 256), ball_from_s=0))
        options = ["--model", checkpoint.folder, "--redis", redis.url, "--http", "off", "--steps", 4, "--no-reuse"]
        for name, own_ratio in (("cam", 0.5), ("other", 0.25)):
            assert lines(cli("run", f"{name}={video}", *options, "--ratio", own_ratio, "--dtype", "float32")) == []
        remote, (first, second, trimmed, damaged, *rest) = backend(), reader.range("cam")
        routes, local = Routes(remote), LocalBackend(checkpoint, "cpu", "float32")

        def compared(clips):
            (sent, *costs), (read, *own_costs) = (routes.ask(clips, by_reference) for by_reference in (False, True))
            assert difference(read, sent) < 1e-4
            assert own_costs[0] < 2000
            return *costs, *own_costs

        for clips in (
            [first],
            [single_frame(first, 2)],
            [single_frame(first, 0), second],
            [next(reader.range("other"))],
        ):
            compared(clips)
        medians = map(statistics.median, zip(*(compared([each]) for each in rest), strict=True))
        print(model_type, ratio, first.grid, "sent: {} bytes, {:.4f} s; by id: {} bytes, {:.4f} s".format(*medians))
        if ratio and model_type == "qwen3_vl":  # vLLM goes on after Qwen2.5-VL's pruned clip from another position
            for clips in [[second], [single_frame(second, 1)]] * 2:  # also once the server has cached it
                assert largest_error(local, remote, clips) < 1e-3
            (ours,) = local.first_tokens([*single_frames([first]), second], ["Who?"])
            assert difference(ours, remote.first_tokens([first, second], ["Who?"])[0]) < 1e-3
            assert remote._reference_failed_at == -math.inf

        # Each of these fails alone.
        redis.client.xdel(key("cam", "clips"), trimmed.id)
        ((_, fields),) = redis.client.xrange(key("cam", "clips"), damaged.id, damaged.id)
        rows = max(fields, key=lambda name: len(fields[name]))
        redis.client.xadd(key("bad", "clips"), fields | {rows: fields[rows][::-1]}, damaged.id)
        elsewhere, too_short = replace(damaged, meta=damaged.meta | {"camera": "bad"}), routes.body([damaged], True)
        too_short["messages"][0]["content"][0]["video_embeds"]["video_grid_thw"][1] -= 2
        foreign = routes.body([damaged], True)
        foreign["messages"][0]["content"][0]["uuid"] = "another"
        for body in (routes.body([trimmed], True), routes.body([elsewhere], True), too_short, foreign):
            assert routes.post(body).status_code == 500
        compared([first])

        assert remote.first_tokens([first, second], ["Who?"])  # as they are, two clips would end Qwen2.5-VL's engine

        # A worker finds the connector, and sends the rows only of what has left Redis.
        assert remote.first_tokens([second], ["Why?"]) and remote._server.connector == {"version": 1, "ratio": ratio}
        hollow = replace(second, rows=np.zeros_like(second.rows))
        assert difference(remote.first_tokens([hollow], ["Who?"])[0], routes.ask([second], True)[0]) < 1e-4
        assert difference(remote.first_tokens([trimmed], ["Who?"])[0], routes.ask([trimmed], False)[0]) < 1e-4
        assert "".join(remote.generate([trimmed], "Who?", 4))
