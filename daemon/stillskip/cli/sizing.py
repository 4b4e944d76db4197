"""Commands that say what cameras will cost."""

import asyncio
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from stillskip.bench.checkouts import compare
from stillskip.cli import options
from stillskip.cli.common import configure, report, settings_among
from stillskip.cli.options import text
from stillskip.config import name_sources
from stillskip.config.settings import DEFAULT_MODEL
from stillskip.errors import ConfigError
from stillskip.models import Checkpoint, family_named, family_of
from stillskip.models.budget import Mllama, clip_cost, token_lengths
from stillskip.records import DEFAULT_MAX_ERROR


def probe(
    source: Annotated[str, typer.Argument(help="A file, a URL, or the name of a camera in --config.")],
    config: options.ConfigFile = None,
    model: options.Model = None,
    fps: options.Fps = None,
    steps: options.Steps = None,
    ratio: options.Ratio = None,
    max_error: options.MaxError = None,
    max_pixels: options.MaxPixels = None,
    seconds: Annotated[float, typer.Option(min=1, help="The longest to watch it, from its first picture.")] = 10,
    log_level: options.LogLevel = None,
    as_json: options.Json = False,
) -> None:
    """Say what a camera sends and will cost, or why it cannot be read."""
    loaded = configure(config, settings_among(locals()), quiet=True)
    from stillskip.pipeline.ingest.probe import probe as observe

    settings = loaded.settings
    name, given = next(iter(name_sources([source]).items()))
    camera = (
        loaded.camera(source, loaded.entries[source])
        if source in loaded.entries
        else loaded.camera(name, {"source": given})
    )
    family = (
        family_named("smolvlm")
        if settings.model == DEFAULT_MODEL
        else family_of(Checkpoint(settings.model, settings.revision))
    )
    if camera.is_pulled and (doubt := camera.url().doubt):
        typer.echo(f"stillskip: {doubt}", err=True)
    seen = asyncio.new_event_loop().run_until_complete(observe(camera, settings, seconds))
    rate = seen["frame_rate"] or camera.fps
    if camera.keyframes_only and seen["keyframe_interval_s"]:
        rate = 1 / seen["keyframe_interval_s"]
    size, frames = (seen["width"], seen["height"]), camera.steps * family.frames_per_step
    itemsize = 4 if settings.dtype == "float32" else 2
    sampled_fps = min(rate, camera.fps)
    cost = clip_cost(family, size, frames, camera.ratio, sampled_fps, camera.max_pixels, itemsize, camera.max_error)
    report(as_json, seen | {"row_width" if key == "width" else key: value for key, value in cost.items()})


def tokens(
    size: Annotated[str, typer.Option(metavar="WxH", help="The camera's picture, such as 1920x1080.")] = "1920x1080",
    frames: Annotated[int | None, typer.Option(help="Frames per clip. Default: 8, or 1 for mllama.")] = None,
    model: options.Model = None,
    family: Annotated[str | None, text("Such as smolvlm, qwen2.5-vl, qwen3-vl, nemotron or mllama.", "NAME")] = None,
    ratio: Annotated[float, typer.Option(envvar="STILLSKIP_RATIO", help="Share of tokens dropped.")] = 0.75,
    max_pixels: Annotated[
        int | None, typer.Option(min=1024, help="Pixel budget, for models that keep a picture's aspect.")
    ] = None,
    fps: Annotated[float, typer.Option(envvar="STILLSKIP_FPS", help="Sampled frames per second.")] = 2,
    max_error: Annotated[
        float, typer.Option(envvar="STILLSKIP_MAX_ERROR", help="How far a stored step may be from the unpruned one.")
    ] = DEFAULT_MAX_ERROR,
    tile: Annotated[int, typer.Option(help="Tile size, for mllama.")] = 560,
    as_json: options.Json = False,
) -> None:
    """Count tokens and bytes from sizes alone."""
    if (model is None) == (family is None):
        raise ConfigError("give either --model or --family")
    if not (match := re.fullmatch(r"(\d{1,9})[x\u00d7](\d{1,9})", size.lower().replace(" ", ""))):
        raise ConfigError(f"size must be WIDTHxHEIGHT, such as 1920x1080, got {size!r}")
    if not 0 < fps <= 120:
        raise ConfigError(f"fps must be in (0, 120], got {fps}")
    width, height = int(match[1]), int(match[2])
    if family != "mllama":
        chosen = family_of(Checkpoint(model)) if model else family_named(family or "")
        frames = 8 if frames is None else frames
        report(as_json, clip_cost(chosen, (width, height), frames, ratio, fps, max_pixels, max_error=max_error))
        return
    llama, images = Mllama(tile), 1 if frames is None else frames
    (total,) = token_lengths(llama, videos=[(width, height, images)])["video"]
    figures = {
        "family": family,
        "grid": [images * llama.tiles, llama.side, llama.side],
        "total": total,
        "retained": total,
    }
    figures |= {"max_encoder_input_len": llama.per_image, "tokens_per_camera_hour": round(3600 * fps * llama.per_image)}
    report(as_json, figures | {"explanation": llama.explain()})


def bench(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Files or cameras' URLs. Default: a drawn scene.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=12, help="How long to measure each live camera.")] = 60,
    quality: Annotated[bool, typer.Option("--quality", help="Add fidelity against --no-reuse.")] = False,
    answers: Annotated[
        bool, typer.Option("--answers", help="Add the LLM's speed and agreement at several ratios.")
    ] = False,
    question: Annotated[
        list[str] | None, text("A yes/no question for each file in turn; the last one repeats.", "TEXT")
    ] = None,
    cameras: Annotated[int, typer.Option(min=0, help="Show how cost grows up to this many cameras.")] = 0,
    streams: Annotated[int, typer.Option(min=1, help="Play each input this many times at once, on both sides.")] = 1,
    baseline: Annotated[bool, typer.Option(help="Time the transformers side too.")] = True,
    dense_seconds: Annotated[
        float, typer.Option(min=0, help="Time the slow, dense sides on only this much of each input.")
    ] = 0,
    random_weights: Annotated[
        str | None, text("Time this family's full-size tower with random weights, offline.", "FAMILY")
    ] = None,
    model: options.Model = None,
    fps: options.Fps = None,
    steps: options.Steps = None,
    ratio: options.Ratio = None,
    mode: options.Mode = None,
    max_error: options.MaxError = None,
    max_pixels: options.MaxPixels = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    decode: options.Decode = None,
    background: options.Background = None,
    hd: Annotated[bool, typer.Option(help="Include a quiet 1080p camera, decoded whole and lazily.")] = True,
    openvino: Annotated[bool, typer.Option("--openvino", help="On a CPU, time OpenVINO's int8 too.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Add watched cameras per machine, LLM included.")] = False,
    against: Annotated[
        Path | None, text("Compare throughput with this other checkout's, and no more.", "FOLDER")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="With --against: how often each side runs.")] = 3,
) -> None:
    """Measure stillskip against encoding every frame, on still scenes and each file, and a live camera's load."""
    flags = settings_among(locals(), "watch")
    config, family = configure(None, flags, quiet=True), random_weights and family_named(random_weights).name
    parts = {"quality": quality, "answers": answers, "baseline": baseline, "openvino": openvino, "watch": watch}
    sizes: dict[str, Any] = {"cameras": cameras, "streams": streams, "dense_seconds": dense_seconds, "hd": hd}
    live = [source for source in files or () if config.camera("bench", {"source": source}).live]
    paths = [Path(source) for source in files or () if source not in live]
    if against and live:
        raise ConfigError("--against plays a video several times, so it needs files")
    if against:
        shared = [f"--streams={streams}", f"--dense-seconds={dense_seconds or 1}", "--hd" if hd else "--no-hd"]
        shared += [f"--random-weights={family}"] if family else []
        results = compare(against, [*shared, "--", *map(str, paths)], flags, rounds)
    else:
        from stillskip.bench.suite import Options, run_suite

        questions = question or Options.questions
        results = run_suite(config, Options(paths, live, seconds, questions, random_weights=family, **sizes | parts))
    for figures in results:
        report(as_json, figures)
        if not as_json:
            print()
