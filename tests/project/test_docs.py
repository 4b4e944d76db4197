"""The manual's examples run, and its links and commands exist."""

import re
import shlex
import sys

import pytest
import typer.main
from rig.basics import ROOT
from rig.engine import StandIn
from rig.product import cli, lines
from rig.release import RELEASES
from stillskip.cli import app

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "systemd/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        block for page in PAGES for block in re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def test_python_examples_run(redis, tiny, video):
    assert lines(cli("run", f"gate={video}", "--model", tiny(), "--redis", redis.url, "--http", "off")) == []
    examples = blocks("python")
    assert len(examples) >= 3
    for code in examples:
        result = cli("-c", code.replace("redis://localhost:6379", redis.url), command=[sys.executable])
        assert result.returncode == 0, result.stderr
        assert result.stdout or "assert" in code


def test_the_example_consumer_reaches_an_answer(own, stage, tiny, redis):
    stage.play([1, -1], [-1, 1])
    arguments = redis.url, own(StandIn(tiny())).url, "Anybody?", 0.5
    result = cli(ROOT / "examples/answer.py", *arguments, command=[sys.executable])
    assert result.stdout == "cam 0.0 No\ncam 1.0 Yes\n", result.stderr


def test_the_labels_example_is_scored(own, tiny, video, tmp_path):
    (example,) = [block for block in blocks("toml") if "[[clip]]" in block]
    (tmp_path / "yard.mp4").symlink_to(video)
    (path := tmp_path / "labels.toml").write_text(example.replace("\n", "\r\n"), "utf-8-sig")
    clip, _, size, total = lines(cli("eval", path, "--model", tiny(), "--engine", own(StandIn(tiny())).url, "--json"))
    assert (clip["clip"], clip["watch"], total["events"]) == ("yard.mp4", "person", 2)
    assert (size["size"], size["events"]) == ("a tenth to a quarter", 2)
    path.write_text(example.replace("events = { person", "events = { persn"))
    assert "'persn', which is no watch; there are: person" in cli("eval", path).stderr


def test_no_page_cites_a_commit_or_a_file_that_is_gone():
    text = "\n".join(page.read_text() for page in PAGES)
    assert re.findall(r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,12}\b", text) == []
    assert [release for release in RELEASES if release in text] == []
    sources = [
        str(path) for folder in ("daemon", "kernels", "scripts", "tests") for path in (ROOT / folder).rglob("*.py")
    ]
    named = set(re.findall(r"`([\w/]+\.py)", text))
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in sources)] == []


def test_shown_commands_parse():
    shown = [
        line
        for block in blocks("console|sh")
        for line in re.findall(r"^(?:\$ )?(?:\S*/)?stillskip (.*)", block, re.MULTILINE)
    ]
    assert len(shown) >= 10
    for line in shown:
        name, *arguments = shlex.split(line, comments=True)
        typer.main.get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (path, anchor)
