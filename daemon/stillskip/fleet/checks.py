"""What the schema cannot know about a set of cameras."""

from stillskip.config import Camera, Settings
from stillskip.errors import ConfigError


def check_cameras(cameras: dict[str, Camera], settings: Settings) -> None:
    """That the secrets are there, and that the settings fit together."""
    for name, camera in cameras.items():
        try:
            if camera.live and camera.kind != "whip":
                camera.url()
            camera.bearer()
            if camera.kind == "whip" and settings.http == "off":
                raise ConfigError("source whip needs http, which is off")
        except ConfigError as error:
            raise ConfigError(f"cameras.{name}.{error}") from None


def ratio_warning(camera: Camera) -> str | None:
    if camera.steps > 1 and camera.ratio and camera.steps * (1 - camera.ratio) <= 1:
        given = f"steps={camera.steps} with ratio={camera.ratio}"
        return f"{given} keeps only the first step of every clip; raise steps or lower ratio"
    return None
