"""Settings: flags over `STILLSKIP_*` variables over the TOML file."""

from stillskip.config.camera import Camera, CameraOptions, zone_camera
from stillskip.config.checks import check_cameras, ice_warning, warnings
from stillskip.config.fields import Seconds, Strict, ZoneName, validate
from stillskip.config.http_access import configured_token, health_token, server_token, tls_context
from stillskip.config.load import Config, Table, as_variables, load, name_sources
from stillskip.config.settings import Settings
from stillskip.config.tags import Tags, tag_key, tag_keys, tag_list
from stillskip.config.traits import Trait, settings_with
from stillskip.config.watch import RAISE_AT, Condition, Watch
