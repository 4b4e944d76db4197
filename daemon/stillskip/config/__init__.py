"""Settings: flags over `STILLSKIP_*` variables over the TOML file."""

from stillskip.config.camera import Camera, CameraOptions
from stillskip.config.load import Config, load
from stillskip.config.settings import Settings
from stillskip.config.watch import Watch

__all__ = ["Camera", "CameraOptions", "Config", "Settings", "Watch", "load"]
