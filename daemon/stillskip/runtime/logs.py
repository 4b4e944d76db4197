"""Logs go to stderr: readable on a terminal, JSON otherwise, and always scrubbed of secrets."""

import logging
import sys
from collections.abc import MutableMapping
from typing import Any

from stillskip.redact import scrub


class _Logger:
    """structlog's logger, imported at its first use: that takes as long as all that a `Reader` needs."""

    def __getattr__(self, method: str) -> Any:
        import structlog

        return getattr(structlog.get_logger(), method)


log = _Logger()
# At DEBUG these print packets, headers and session keys.
_NOISY: tuple[str, ...] = ("aiortc", "aioice", "aiohttp", "asyncio", "httpx", "httpx2", "httpcore", "httpcore2")
_NOISY += ("huggingface_hub", "redis", "PIL")


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    return value if isinstance(value, int | float | None) else scrub(str(value))


def _scrub(logger: Any, method: str, event: MutableMapping[str, Any]) -> Any:
    """A camera's name is no secret, even if it is also its password."""
    return {key: value if key == "camera" else _scrubbed(value) for key, value in event.items()}


class _Stderr(logging.Handler):
    """A log handler that looks stderr up for every line, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except (OSError, ValueError):  # a closed or full log must not stop a camera
            self.handleError(record)


def configure(level: str = "info") -> None:
    """For the command line only: this changes the process's logging."""
    import structlog

    terminal = sys.stderr.isatty()
    shared: list[Any] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
        structlog.processors.format_exc_info,
    ]
    handler = _Stderr()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.ExtraAdder(["camera"])],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _scrub,
                structlog.dev.ConsoleRenderer() if terminal else structlog.processors.JSONRenderer(),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
    for name in _NOISY:
        logging.getLogger(name).setLevel(logging.WARNING)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
