"""What the schema cannot know about cameras: whether their secrets are there, and what may not be meant."""

from collections.abc import Iterable, Sequence

from stillskip.config.camera import Camera
from stillskip.config.settings import Settings
from stillskip.config.watch import Watch
from stillskip.errors import ConfigError


def check_cameras(cameras: dict[str, Camera], settings: Settings) -> None:
    """That the secrets are there, and that the settings fit together."""
    for name, camera in cameras.items():
        try:
            if camera.is_pulled:
                camera.url()
            camera.bearer()
            if camera.kind == "whip" and settings.http == "off" and settings.fleet is None:
                raise ConfigError("source whip needs http, which is off")
        except ConfigError as error:
            raise ConfigError(f"cameras.{name}.{error}") from None


def warnings(camera: Camera) -> list[str]:
    """What works, but may not be what was meant."""
    doubt = camera.url().doubt if camera.is_pulled else None
    return [warning for warning in (_ratio_warning(camera), doubt and f"camera {camera.name}: {doubt}") if warning]


def ice_warning(settings: Settings) -> str | None:
    kinds = [server.get_secret_value()[:4] for server in settings.ice_servers]
    return (
        "of ice_servers, only the first STUN and the first TURN server are used"
        if len(set(kinds)) < len(kinds)
        else None
    )


def _ratio_warning(camera: Camera) -> str | None:
    if camera.steps > 1 and camera.ratio and camera.steps * (1 - camera.ratio) <= 1:
        given = f"steps={camera.steps} with ratio={camera.ratio}"
        return f"{given} keeps only the first step of every clip; raise steps or lower ratio"
    return None


def check_watch_zones(camera: Camera, watches: Iterable[Watch]) -> None:
    conditions = [each for watch in watches for each in (watch, *watch.also) if not isinstance(each, str)]
    for zone in {each.zone for each in conditions if each.zone} - camera.zones.keys():
        zones = ", ".join(camera.zones) or "none"
        raise ConfigError(f"cameras.{camera.name}.watch names the zone {zone}; its zones are: {zones}")


def named_in_all(watch: Watch, others: Sequence[Watch]) -> list[Watch]:
    """The watches that its `all` names, and those that theirs do."""
    found = [watch]
    for holder in found:
        for name in (each for each in holder.also if isinstance(each, str)):
            member = next((each for each in others if each.name == name), None)
            if member is None or member.reports_values:
                names = ", ".join(each.name for each in others if each.name and not each.reports_values) or "none"
                raise ConfigError(
                    f"all names {name[:128]!r}, which is no yes/no watch of its camera; there are: {names}"
                )
            found += [] if member in found else [member]
    return found[1:]


def check_members(camera: Camera) -> None:
    for watch in camera.watch:
        try:
            named_in_all(watch, camera.watch)
        except ConfigError as error:
            raise ConfigError(f"cameras.{camera.name}.watch {watch.name or watch.question[:60]}: {error}") from None
