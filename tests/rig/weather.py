"""Drawn outdoor scenes. A scene is a function from seconds to a float picture, and each of these wraps another."""

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from stillskip.bench import scenes
from stillskip.pipeline.ingest.picture import Orientation, Picture

from rig.basics import shared

WIDTH, HEIGHT = 512, 512
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
TREE, POND, ROAD = np.s_[40:330, 250:500], np.s_[340:512, 0:512], np.s_[384:448, 0:512]


def blotches(random, across, down=None):
    """Smooth noise with a deviation of about 1."""
    coarse = random.standard_normal((down or across, across), np.float32)
    return np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)) * 1.2


def moved(picture, rows, columns):
    return picture[np.clip(rows + 0.5, 0, HEIGHT - 1).astype(int), np.clip(columns + 0.5, 0, WIDTH - 1).astype(int)]


def still(picture):
    return lambda seconds: picture


def yard(seed=0):
    """The demo's garden, with grain everywhere and a tree full of leaves."""
    random = np.random.default_rng(seed)
    picture = np.asarray(scenes.backdrop().resize((WIDTH, HEIGHT)), np.float32) * 0.7 + 20
    picture += (4 * blotches(random, 60) + 5 * blotches(random, 14))[..., None]
    leaves = 1 + 0.3 * blotches(random, 90) + 0.2 * blotches(random, 20)
    picture[TREE] = (leaves[..., None] * [60, 105, 50])[TREE]
    return still(picture)


def wind(scene, seed=0, pixels=4, strength=lambda seconds: 1, part=TREE):
    random = np.random.default_rng(seed)
    modes = [(blotches(random, 12)[part], blotches(random, 12)[part], random.uniform(1, 6)) for _ in range(5)]

    def at(seconds):
        picture, reach = scene(seconds).copy(), pixels * strength(seconds) * 0.63
        down, across = (sum(mode[axis] * np.sin(seconds * mode[2] + axis) for mode in modes) for axis in (0, 1))
        picture[part] = moved(picture, ROWS[part] + reach * down / 2, COLUMNS[part] + reach * across)
        return picture

    return at


def water(scene, seed=0, levels=14):
    random = np.random.default_rng(seed)

    def at(seconds):
        picture, waves = scene(seconds).copy(), blotches(random, 30, 120) + 0.3 * blotches(random, 8, 30)
        picture[POND] = (levels * waves[POND])[..., None] + [70, 95, 120]
        return picture

    return at


def rain(scene, seed=0, streaks=150):
    random = np.random.default_rng(seed)

    def at(seconds):
        picture = scene(seconds).copy()
        for x, y, length in random.integers((0, 0, 8), (WIDTH, HEIGHT, 30), (streaks, 3)):
            picture[y : y + length, x : x + 2] += 0.3 * (230 - picture[y : y + length, x : x + 2])
        return picture

    return at


def viewed(scene, view):
    """`view` gives, for a time: pixels down, pixels across, zoom, and roll in radians."""

    def at(seconds):
        down, across, zoom, roll = view(seconds)
        y, x = (ROWS - HEIGHT / 2) / zoom, (COLUMNS - WIDTH / 2) / zoom
        return moved(scene(seconds), y + roll * x + HEIGHT / 2 + down, x - roll * y + WIDTH / 2 + across)

    return at


def shake(scene, seed=0, pixels=4, roll=0.002, strength=lambda seconds: 1):
    random = np.random.default_rng(seed)

    def view(seconds):
        down, across, turn = random.standard_normal(3) * strength(seconds)
        return pixels * down, pixels * across, 1.06, roll * turn

    return viewed(scene, view)


def clock(scene, size=22, place=(12, 8)):
    font = ImageFont.load_default(size)

    def at(seconds):
        minutes, second = divmod(int(seconds) + 41, 60)
        ink = Image.new("L", (WIDTH, HEIGHT))
        for number, letter in enumerate(f"2026-03-01 14:{minutes:02}:{second:02}"):
            ImageDraw.Draw(ink).text((place[0] + 0.6 * size * number, place[1]), letter, 255, font)
        share = np.asarray(ink, np.float32)[..., None] / 255
        return scene(seconds) * (1 - share) + 255 * share

    return at


def lit(scene, gain):
    return lambda seconds: scene(seconds) * gain(seconds)


def clouds(scene, depth=0.25, period_s=40):
    def gain(seconds):
        return (1 - depth * (0.5 + 0.5 * np.sin(COLUMNS / 300 + ROWS / 500 - 6.28 * seconds / period_s)))[..., None]

    return lit(scene, gain)


def infrared(scene, from_s=0):
    def at(seconds):
        picture = scene(seconds)
        return picture if seconds < from_s else np.repeat(picture @ np.float32([[0.1], [0.5], [-0.2]]) + 15, 3, 2)

    return at


def thing(scene, box, colour=None, levels=0):
    """`box` gives left, top, width and height for a time, or None. It has that colour, or is that much brighter."""

    def at(seconds):
        picture = scene(seconds).copy()
        if place := box(seconds):
            left, top, width, height = map(int, place)
            part = np.s_[max(0, top) : top + height, max(0, left) : max(0, left + width)]
            picture[part] = picture[part] + levels if colour is None else colour
        return picture

    return at


def cells_under(box):
    left, top, width, height = map(int, box)
    covered = np.zeros((HEIGHT, WIDTH), bool)
    covered[max(0, top) : top + height, max(0, left) : max(0, left + width)] = True
    return covered.reshape(8, 64, 8, 64).sum((1, 3)) >= min(width * height / 3, 400)


def filmed(scene, seconds, rate=2, sigma=2, seed=0):
    noise = np.random.default_rng(seed).standard_normal((HEIGHT + 64, WIDTH + 64, 3), np.float32) * sigma + 0.5
    places = np.random.default_rng(seed).integers(0, 64, (round(seconds * rate), 2))
    for number, (down, across) in enumerate(places):
        grain = noise[down : down + HEIGHT, across : across + WIDTH]
        yield np.clip(scene(number / rate) + grain, 0, 255).astype(np.uint8)


def footage(name):
    """Two pictures a second of a shared clip."""
    pictures = []
    with av.open(shared(f"footage/{name}")) as container:
        for frame in container.decode(video=0):
            if frame.time >= len(pictures) / 2 - 0.001:
                pictures.append(Picture(frame, Orientation(), (frame.width, frame.height), (512, 512)))
    return pictures


def branches(scene, seed=0, pixels=25, leaf=7, depth=190, gusty=False, together=0):
    """A near tree, dark against a bright sky, down to `depth`. Its twigs swing by about so many `pixels`.

    The whole of it also sways by `together` pixels.
    """
    random = np.random.default_rng(seed)
    sky = (np.float32([205, 220, 240]) + random.uniform(-25, 12) + 5 * blotches(random, 5)[..., None])[:depth]
    dark = random.uniform((20, 30, 15), (45, 60, 35))

    def limb(length, angle, level):
        swings = [(random.uniform(1.2, 3.5 + 2 * level), random.uniform(0, 6.3)) for _ in range(2)]
        leaves = [
            (random.random(), *random.normal(0, 1.5 * leaf, 2), random.uniform(0.6, 1.5)) for _ in range(2 * level)
        ]
        twigs = [limb(length * 0.62, random.normal(0, 0.7), level + 1) for _ in range(3 * (level < 3))]
        return length, angle, swings, leaves, [(random.uniform(0.35, 1), twig) for twig in twigs]

    limbs = [(left, limb(depth * 0.45, random.normal(0, 0.6), 0)) for left in random.uniform(0, WIDTH, 7)]

    def draw(canvas, part, x, y, turn, seconds, strength, width):
        length, angle, swings, leaves, twigs = part
        turn += angle + strength * sum(np.sin(rate * seconds + phase) for rate, phase in swings)
        across, down = length * np.sin(turn), length * np.cos(turn)
        canvas.line((x, y, x + across, y + down), tuple(dark.astype(int)), round(width))
        for along, aside, below, shade in leaves:
            left, top = x + along * across + aside, y + along * down + below
            canvas.ellipse((left, top, left + 1.5 * leaf, top + leaf), tuple((dark * shade).astype(int)))
        for along, twig in twigs:
            draw(canvas, twig, x + along * across, y + along * down, turn, seconds, strength, width * 0.6)

    def at(seconds):
        picture = scene(seconds).copy()
        picture[:depth] = sky
        image = Image.fromarray(np.clip(picture, 0, 255).astype(np.uint8))
        gust = 0.6 + 0.4 * np.sin(seconds * 0.45 + seed) if gusty else 1
        sway = together * gust * (0.7 * np.sin(2.3 * seconds) + 0.3 * np.sin(5.1 * seconds))
        for left, part in limbs:
            draw(ImageDraw.Draw(image), part, left + sway, -10, 0, seconds, gust * pixels / depth * 0.8, 9)
        return np.asarray(image, np.float32)

    return at
