"""Every error that stillskip raises on purpose. Each message is one line that names the cause."""


class StillskipError(Exception):
    """The base of all errors that stillskip raises on purpose."""

    exit_code = 1


class ConfigError(StillskipError, ValueError):
    """Bad usage or configuration: trying again cannot help."""

    exit_code = 2


class SettingError(ConfigError):
    """One setting is wrong. A form shows the `problem` beside its field, under its own name for the `setting`."""

    def __init__(self, setting: str, problem: str = "", message: str | None = None) -> None:
        super().__init__(message or f"{setting} {problem}".strip())
        self.setting, self.problem = setting, problem


class QuestionRefused(ConfigError):
    """A watch's question cannot be understood, or asks what no picture shows."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind  # of the phrasebook's refusals


class NotFound(StillskipError):
    """There is no camera, watch, region or incident of that name."""


class Conflict(StillskipError):
    """A change does not fit what is stored by now."""


class NameTaken(Conflict):
    """There is a camera, watch or user of that name already."""

    setting, problem = "name", "is taken; choose another"


class StaleRevision(Conflict):
    """Somebody else has changed it since it was read."""


class ModelUnserved(ConfigError):
    """Nothing here runs the model that a record names. Records of other models may still be served."""


class ModelError(StillskipError):
    """A checkpoint cannot be fetched or read."""


class SourceError(StillskipError):
    """A camera or file cannot be read."""


class CameraUnfit(SourceError):
    """A camera's settings cannot work with its pictures, so it is not tried again."""


class LoginRefused(SourceError):
    """A camera refused the login. Cameras lock an address out after a few of these, so it is tried again rarely."""


class TransportRefused(SourceError):
    """An RTSP camera that will not send over TCP, or not over UDP."""


class RedisUnavailable(StillskipError):
    """Redis cannot be reached, or refuses the work."""


class ArchiveError(StillskipError):
    """The archive cannot be read or written."""


class CameraTaken(StillskipError):
    """Another daemon publishes under this camera name."""


class RecordError(StillskipError, ValueError):
    """A record is damaged, or cannot serve what is asked of it."""


class EngineUnavailable(StillskipError):
    """The LLM engine is down or busy. The work is sound and should wait."""


class KeyRefused(EngineUnavailable, ConfigError):
    """The engine refuses our key. A command gives up, but a worker waits: a gateway may say so for a moment."""

    exit_code = 2


class DeviceFailed(EngineUnavailable):
    """This process cannot use its GPU, and should end so that a new one can try."""


class DeviceMissing(DeviceFailed, ConfigError):
    """The GPU that was asked for is not there for any new process either."""

    exit_code = 2


class RequestRefused(StillskipError):
    """The LLM engine will not take this request."""
