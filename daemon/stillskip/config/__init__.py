"""Settings: flags over `STILLSKIP_*` variables over the TOML file."""

from stillskip.config.load import Config, load
from stillskip.config.schema import Camera, Settings, Watch

__all__ = ["Camera", "Config", "Settings", "Watch", "load"]
