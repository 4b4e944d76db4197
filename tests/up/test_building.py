"""The examples of docs/building.md, on a live camera under `up`, with the default model."""

import re
import sys
import tomllib

import openai
import pydantic
import pytest
from rig.basics import ROOT, Process, ffmpeg, shared, until
from rig.product import TOKEN, Console, cli
from rig.servers import Camera
from stillskip import Reader

WORKER, CLIENT = re.findall(r"```py\n(.*?)```", (ROOT / "docs/building.md").read_text(), re.DOTALL)


class Seen(pydantic.BaseModel):
    person_present: bool
    fire: bool
    dog: bool
    num_cars: int
    summary: str


@pytest.mark.timeout(900)
def test_an_own_worker_and_openais_client_get_true_answers(own, tmp_path, mediamtx, tiny_search):
    still, video = shared("labelled/stills/down-2675bb.jpg"), tmp_path / "hall.mp4"
    ffmpeg("-loop", 1, "-i", still, "-t", 4, "-r", 5, "-g", 5, "-bf", 0, "-vf", "scale=640:-2,format=yuv420p", video)
    own(Camera(tmp_path, video, mediamtx.url()))
    up = own(Console(tmp_path, "up", f"gate={mediamtx.url()}", search_model=tiny_search, state_dir=tmp_path / "state"))
    until(lambda: up.http("GET", "/readyz")[0] == 200, 600, up.text)
    redis_url = tomllib.loads((tmp_path / "state/up.toml").read_text())["redis"]
    until(lambda: Reader(redis_url).latest("gate"), 120)

    assert len(WORKER.splitlines()) <= 10
    worker = own(Process([sys.executable, "-c", WORKER.replace("redis://localhost:6379", redis_url)], tmp_path / "own"))
    until(lambda: "\n" in worker.out.read_text() or worker.process.poll() is not None, 300)
    assert worker.out.read_text().startswith("gate {'people': 1, 'parcel': False}\n"), worker.text()
    worker.kill()

    script = f"TOKEN = {TOKEN!r}\n" + CLIENT.replace("http://127.0.0.1:8787", up.url).replace("30s", "10m")
    streamed = cli("-c", script, command=[sys.executable])
    assert streamed.stdout == "Yes.", streamed.stderr
    video_part = {"type": "video_url", "video_url": {"url": "stillskip://gate?last=10m"}}
    messages = [{"role": "user", "content": [video_part, {"type": "text", "text": "What is there?"}]}]
    with openai.OpenAI(base_url=f"{up.url}/v1", api_key=TOKEN) as client:
        (model, _), parse = client.models.list().data, client.chat.completions.parse
        reply = parse(model=model.id, messages=messages, response_format=Seen)
    summary = "A person can be seen. Somebody is lying on the ground."
    assert reply.choices[0].message.parsed == Seen(
        person_present=True, fire=False, dog=False, num_cars=0, summary=summary
    )
    assert (reply.model, reply.usage.prompt_tokens > 64) == ("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", True)
    assert up.stop(timeout=60) == 0
