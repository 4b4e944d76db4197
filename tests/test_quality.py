"""`make test-quality`: the default model and settings on real footage. It takes about 10 minutes on two cores."""

import pytest
from rig.basics import shared
from rig.product import cli, lines

pytestmark = [pytest.mark.quality, pytest.mark.timeout(3600)]

PERSON = "Is there a person in this image?"
# Model-labelled from contact sheets, and good to about 2 s.
VISITS = [(6, 19), (23, 44), (51, 69), (75, 86), (93, 119), (124, 136)]


@pytest.fixture
def publish(redis):
    def run(name, *options):
        source = f"cam={shared(f'footage/{name}')}"
        assert lines(cli("run", source, "--redis", redis.url, "--http", "off", *options, timeout=1800)) == []

    return run


def watch(redis, question):
    alerts = lines(cli("watch", "cam", question, "--replay", "--json", "--redis", redis.url, timeout=1800))
    print([(alert["type"], alert["pts"], alert["score"]) for alert in alerts])
    return alerts


@pytest.mark.parametrize("mode", ["ratio", "adaptive"])
def test_every_visit_is_raised_once_and_cleared(publish, redis, reader, mode):
    publish("room.mp4", "--mode", mode)
    tokens = sum(record.tokens for record in reader.range("cam"))
    print(mode, tokens, "tokens")
    assert tokens == 4464 if mode == "ratio" else tokens < 4464
    alerts = watch(redis, PERSON)
    assert [alert["type"] for alert in alerts] == ["raised", "cleared"] * 6
    for (enters, leaves), raised, cleared in zip(VISITS, alerts[::2], alerts[1::2], strict=True):
        assert abs(raised["pts"] - enters) <= 2
        assert cleared["pts"] >= leaves - 2


def test_a_person_in_view_from_the_start(publish, redis):
    publish("handheld.mp4")
    first = watch(redis, PERSON)[0]
    assert (first["type"], first["pts"]) == ("raised", 0)


def test_a_clip_with_three_cars_and_no_person(publish, redis):
    publish("car-park.mp4")
    assert watch(redis, PERSON) == []
    assert [alert["type"] for alert in watch(redis, "Is there a car in this image?")].count("raised") == 3
