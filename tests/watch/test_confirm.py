"""A second opinion is steady, holds up no other watch, and vetoes only what it has seen."""

import json
import threading

import pytest
from rig.basics import until
from rig.servers import Web
from rig.site import EMPTY, VISIT
from stillskip.config import Settings, Watch
from stillskip.notify.sinks import registry
from stillskip.watch.verification import Judge


def judge_that(own, says, models=("only",), takes=lambda body: True):
    def handle(request, body):
        if request.path.endswith("/models"):
            return 200, json.dumps({"data": [{"id": each} for each in models]}).encode()
        server.bodies.append(body)
        return 200 if takes(body) else 400, json.dumps({"choices": [{"message": {"content": says()}}]}).encode()

    server = own(Web(handle))
    server.bodies, server.watch = [], Watch(question="Anybody?", confirm=server.url)
    return server


@pytest.mark.parametrize(
    ("answer", "agrees"),
    [
        ("No", False),
        ("**No.** The yard is empty.", False),
        ("No, I cannot see a person in the image.", False),
        ("Answer: yes", True),
        ("No picture came with your message, so I cannot tell.", None),
        ("No, I can't see any image.", None),
        ("No. As a text-only model I do not know.", None),
        ("Blind.", None),
        ("Nobody knows", None),
    ],
)
def test_only_a_no_about_the_picture_is_a_veto(own, answer, agrees):
    assert Judge(judge_that(own, lambda: answer).watch).opinion(b"jpeg").agrees is agrees


def test_it_is_asked_without_chance_and_never_picks_a_model_by_itself(own):
    strict = judge_that(own, lambda: "Yes", takes=lambda body: "temperature" not in body)
    assert Judge(strict.watch).opinion(b"jpeg").agrees
    assert [(body.get("temperature"), body.get("reasoning_effort")) for body in strict.bodies] == [
        (0, "none"),
        (None, None),
    ]
    several = judge_that(own, lambda: "No", models=("text", "vision"))
    assert "confirm_model" in Judge(several.watch).opinion(b"jpeg").problem
    assert several.bodies == []


@pytest.mark.parametrize(("answer", "passes"), [("Green.", True), ("No", False)])
def test_the_test_of_sinks_finds_a_judge_that_cannot_see(own, answer, passes):
    (outcome,) = registry.tested(Settings(), [judge_that(own, lambda: answer).watch])
    assert outcome["delivered"] is passes


def test_a_slow_judge_holds_up_only_its_own_watch(own, site, hook, reader):
    answered = threading.Event()
    slow = judge_that(own, lambda: answered.wait(15) and "Yes")
    site.store({"confirm": slow.url, "webhook": hook.url}, {"name": "fire", "webhook": hook.url}).start()
    site.play(VISIT, EMPTY, VISIT, EMPTY).settle(reader, "fire")
    until(lambda: len(hook.taken) == 4)
    assert ({each["name"] for each in hook.taken}, site.watched(reader)[-1][0]) == ({"fire"}, "pending")
    answered.set()
    until(lambda: len(hook.taken) == 8)
    assert [each.get("confirmed") for each in hook.taken[4:]] == [True, None, True, None]
