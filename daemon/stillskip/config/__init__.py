"""Settings: flags over `STILLSKIP_*` variables over the TOML file."""

from stillskip.config.camera import Camera, CameraOptions, zone_camera
from stillskip.config.fields import Strict, validate
from stillskip.config.load import Config, Table, load
from stillskip.config.settings import Settings
from stillskip.config.traits import Trait, settings_with
from stillskip.config.watch import RAISE_AT, Watch
