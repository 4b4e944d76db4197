"""ntfy, Telegram, Slack, e-mail and the other services of Apprise, with the picture."""

import logging
import re

import apprise
from apprise.attachment.memory import AttachMemory

from stillskip.errors import ConfigError
from stillskip.notify import templates
from stillskip.notify.sinks import Failure, Notification

# Its messages quote addresses and replies, which hold keys.
logging.getLogger("apprise").propagate = False
logging.getLogger("urllib3").setLevel(logging.ERROR)
_ASSET = apprise.AppriseAsset(app_id="stillskip", interpret_escapes=False, interpret_emojis=False, async_mode=False)


def _inert(text: str) -> str:
    """Chat services act on a mention or a link even in plain text. A space without width parts it."""
    return re.sub(r"(?<=[@<\]])(?=[\w!@#(])", "\u200b", text)


class AppriseSink:
    """A `Sink` for any service that Apprise knows."""

    alerts = frozenset({"raised", "changed"})  # a phone need not ring to say that it is over

    def __init__(self, address: str) -> None:
        self.address, self.shown = address, address.partition("://")[0][:20]
        self._service = apprise.Apprise.instantiate(address, _ASSET)
        if self._service is None:
            raise ConfigError(
                f"notify: Apprise cannot use that {self.shown}:// address; its manual gives each service's form"
            )

    def send(self, message: Notification) -> Failure | None:
        assert self._service is not None
        alert, sender = message.alert, apprise.Apprise(self._service, _ASSET)
        picture = message.picture if self._service.attachment_support else None
        sent = sender.notify(
            _inert(templates.text(alert)),
            _inert(templates.title(alert)),
            apprise.NotifyType.WARNING if alert["type"] == "raised" else apprise.NotifyType.INFO,
            body_format=apprise.NotifyFormat.TEXT,
            attach=AttachMemory(content=picture, name="picture.jpg", mimetype="image/jpeg") if picture else None,
        )
        return None if sent else Failure(f"the {self.shown} service did not take it", retryable=True)
