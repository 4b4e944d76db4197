"""Questions as people ask them, with the real sentence model."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rig.wordings import WORDINGS
from stillskip.config import Watch, validate
from stillskip.config.settings import DEFAULT_QUESTION_MODEL
from stillskip.config.watch import PRESETS
from stillskip.errors import ModelError, QuestionRefused
from stillskip.llm.understanding import Interpreter, understood
from stillskip.llm.understanding.encoder import SentenceEncoder
from stillskip.llm.understanding.english import without_duration
from stillskip.models import Checkpoint

NAMES = {question: name for name, question in PRESETS.items()}


@pytest.fixture(scope="module")
def interpreter():
    return Interpreter(DEFAULT_QUESTION_MODEL)


def said(interpreter, question):
    conditions = interpreter.meaning(question).conditions
    return " and ".join("not " * negate + NAMES.get(looks_for, looks_for) for looks_for, negate in conditions)


def test_our_encoder_gives_the_vectors_of_transformers():
    from transformers import AutoModel, AutoTokenizer

    texts = ["Ist jemand gestürzt?", "有人吗", "", "Is the door open?", "Is the gate shut?"]
    tokenizer, model = (each.from_pretrained(DEFAULT_QUESTION_MODEL) for each in (AutoTokenizer, AutoModel))
    with torch.inference_mode():
        theirs = torch.cat([model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts])
    ours = SentenceEncoder(Checkpoint(DEFAULT_QUESTION_MODEL)).encode(texts)
    assert np.abs(ours - torch.nn.functional.normalize(theirs).numpy()).max() < 1e-3


def test_everyday_questions_come_to_what_can_be_seen(interpreter):
    expected = {
        "anyone home": "person",
        "Did Amazon drop something off?": "parcel",
        "Has my package arrived?": "parcel",
        "Is the parcel gone?": "not parcel",
        "Did grandma fall?": "person_down",
        "Isn't anyone there?": "not person",
        "Is the door not shut?": "door_open",
        "Is the till unmanned?": "not person",
        "Is anyone without a helmet?": "no_helmet",
        "Ist jemand gestürzt?": "person_down",
        "Ist niemand da?": "not person",
        "¿Hay alguien tirado en el suelo?": "person_down",
        "Une personne est-elle au sol ?": "person_down",
        "Il n'y a personne ?": "not person",
        "Ist ein Hund im Garten?": "Is there a dog in this image?",
        "Is anybody at home and is the dog inside?": "person and Is the dog inside?",
        "Die Tür ist offen und niemand ist da": "door_open and not person",
        "Is someone not wearing a vest?": "not Is there a person wearing a safety vest? and person",
    }
    assert {question: said(interpreter, question) for question in expected} == expected


def test_a_narrower_question_is_not_taken_for_a_preset(interpreter):
    expected = {
        "Can you see a red car?": "Is there a red car in this image?",
        "Is there a fire truck?": "Is there a fire truck in this image?",
        "Is somebody holding a knife?": "Is there a person holding a knife in this image?",
        "Is there a black and white dog?": "Is there a black and white dog in this image?",
        "Is there a tree down?": "Is there a tree down in this image?",
        "the bin is not full": "not Is the bin full?",
        "Any cats? Say yes or no.": "Any cats? Say yes or no.",
    }
    assert {question: said(interpreter, question) for question in expected} == expected


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("Is that my neighbour?", "cannot tell people apart"),
        ("Wer ist an der Tür?", "cannot tell people apart"),
        ("Is the car speeding?", "takes time to see"),
        ("Is the dog barking?", "sees only pictures"),
        ("What is on the table?", "not yes or no"),
        ("Ist jemand betrunken?", "means to do"),
        ("Steht ein rotes Fahrrad am Zaun?", "not in English"),
    ],
)
def test_what_cannot_be_judged_is_refused_with_the_cause(interpreter, question, cause):
    with pytest.raises(QuestionRefused, match=cause):
        interpreter.meaning(question)


def test_most_wordings_that_nothing_was_tuned_on_are_understood(interpreter):
    def outcome(question):
        try:
            text = said(interpreter, question)
        except QuestionRefused:
            return "refused"
        return "own" if text.endswith("?") else text

    wrong = {question: found for question, right in WORDINGS.items() if (found := outcome(question)) != right}
    print(len(WORDINGS) - len(wrong), "of", len(WORDINGS), wrong)
    assert len(wrong) <= 0.15 * len(WORDINGS), wrong


def test_a_sentence_becomes_conditions_and_a_duration_once(interpreter):
    watch = understood(interpreter, Watch(question="The door is open and nobody is there, for two minutes"))
    nobody = {"question": PRESETS["person"], "looks_for": PRESETS["person"], "negate": True}
    assert (watch.looks_for, watch.negate, watch.rules["all"], watch.least_s) == (
        PRESETS["door_open"],
        False,
        [nobody],
        120,
    )
    assert understood(Interpreter("/no/model"), validate(Watch, watch.rules)) == validate(Watch, watch.rules)
    twice_negated = understood(interpreter, Watch(question="Is nobody there?", negate=True))
    assert (twice_negated.looks_for, twice_negated.negate) == (PRESETS["person"], False)


def test_only_a_question_outside_the_phrasebook_needs_the_model():
    without = Interpreter("/no/model")
    assert without.meaning("is NO ONE there for 10 min") == without.meaning("Is nobody there, for ten minutes?")
    with pytest.raises(ModelError, match="/no/model"):
        without.meaning("Is the skip full?")


@pytest.mark.parametrize(
    ("text", "rest", "seconds"),
    [
        ("nobody at the desk for ten minutes", "nobody at the desk", 600),
        ("Is it open for more than half an hour?", "Is it open?", 1800),
        ("a car, for 90s", "a car", 90),
        ("Is it open for 1.5 hours or longer?", "Is it open?", 5400),
        ("Is someone waiting for a bus?", "Is someone waiting for a bus?", None),
    ],
)
def test_a_closing_duration_is_read(text, rest, seconds):
    assert without_duration(text) == (rest, seconds)


WORDS = st.sampled_from(["is", "not", "no", "and", "the", "a", "nobody", "door", "for", "two", "minutes", "?", "über"])


@settings(max_examples=60)
@given(st.lists(WORDS | st.text(max_size=4), min_size=1, max_size=6).map(" ".join).filter(str.strip))
def test_any_text_is_understood_or_refused(interpreter, text):
    try:
        watch = understood(interpreter, Watch.model_construct(question=text))
    except QuestionRefused as error:
        assert str(error).startswith("that question")
    else:
        assert watch.looks_for.strip()
