"""A few of the labelled scenes that nothing was tuned on, with the default models."""

import pytest
from rig.basics import shared
from rig.labelled import write_stills
from rig.product import cli, lines
from stillskip.bench.labels import read_labels
from stillskip.config import load
from stillskip.errors import ConfigError

CASES = [
    ("person-943571", "Ist jemand da?", "yes", 0.12),
    ("person-943571", "Is nobody there?", "no", ""),
    ("animal-a1ec84", "Any wildlife?", "yes", 0.27),
    ("animal-a1ec84", "Is nobody there?", "yes", ""),
    ("parcel-4c4bec", "Did the postman leave something?", "yes", 0.17),
    ("down-2675bb", "Ist jemand gestürzt?", "yes", 0.34),
    ("down-1741e0", "¿Hay alguien tirado en el suelo?", "no", ""),
    ("down-1741e0", "Did the postman leave something?", "no", ""),
    ("helmet-76c473", "Is anyone without a helmet?", "yes", ""),
    ("helmet-cf52ce", "Is anyone without a helmet?", "no", ""),
]


def test_everyday_questions_about_stills_are_right(tmp_path):
    rows = [
        {"file": shared(f"labelled/stills/{name}.jpg"), "question": question, "answer": answer, "height_share": height}
        for name, question, answer, height in CASES
    ]
    *figures, total = lines(cli("eval", write_stills(tmp_path / "stills.csv", rows), "--json"))
    assert (total["found"], total["events"], total["false_alarms"], total["empty_pairs"]) == (6, 6, 0, 4), figures
    by_size = {each["size"]: each["found"] for each in figures if each["type"] == "size"}
    assert by_size == {"a tenth to a quarter": 2, "a quarter or more": 2}


def test_what_is_said_of_a_still_is_true(redis):
    from stillskip import Reader
    from stillskip.fleet.store import fleet_for_masks
    from stillskip.llm.questions import QuestionClient

    sources = [
        f"{camera}={shared(f'labelled/stills/{name}.jpg')}"
        for camera, name in (("hall", "down-2675bb"), ("flap", "animal-069481"))
    ]
    lines(cli("run", *sources, "--redis", redis.url, "--http", "off"))
    reader = Reader(redis.url)
    client = QuestionClient(fleet_for_masks(load(None, {"redis": redis.url})), reader, only_here=True)

    def ask(camera, question):
        pieces = client.put(
            "ask", cameras=[camera], question=question, since_ns=None, until_ns=None, budget=512, max_tokens=32
        )
        return "".join(piece["text"] for piece in pieces if piece["kind"] == "answer").strip()

    (caption,) = client.put("caption", camera="hall", entry=reader.latest("hall").id)
    assert caption["text"] == ask("hall", "What happened?") == "A person can be seen. Somebody is lying on the ground."
    assert (ask("hall", "Is nobody there?"), ask("flap", "Is nobody there?")) == ("No.", "Yes.")
    assert ask("hall", "Who came?") == "A person can be seen. The model cannot tell who it is."
    assert ask("flap", "Who came?") == ask("flap", "What is the man holding?") == "No person can be seen."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("STILL,A?,yes\n", "names the columns"),
        ("file;question;answer\nSTILL;A?;yes\n", None),
        ("file,question,answer\nSTILL,A?,perhaps\n", "line 2: answer must be yes or no"),
        ("file,question,answer\nSTILL,A, or B?,yes\n", "line 2: it has too many columns"),
        ("file,question,answer\nSTILL,A?,yes\nSTILL,A?,no\n", "both yes and no"),
        ("file,question,answer\ngone.jpg,A?,yes\n", "gone.jpg"),
        ("file,question,answer\n", "no clip and no still"),
        ("\ufeffFile, Question, Answer\r\nSTILL, A? , Yes \r\n,,\r\n\r\n", None),
    ],
)
def test_a_list_of_stills_is_read_as_it_was_saved_or_refused(tmp_path, text, cause):
    (path := tmp_path / "stills.csv").write_text(text.replace("STILL", str(shared("labelled/stills/down-2675bb.jpg"))))
    if cause is None:
        assert [still.answers for still, _ in read_labels(path, load(None, {})).stills] == [{"A?": True}]
        return
    with pytest.raises(ConfigError, match=cause):
        read_labels(path, load(None, {}))
