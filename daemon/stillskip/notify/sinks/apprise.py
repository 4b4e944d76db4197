"""ntfy, Telegram, Slack, e-mail and the other services of Apprise, with the picture."""

import logging
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import apprise

from stillskip.errors import ConfigError
from stillskip.notify import templates
from stillskip.notify.sinks import TIMEOUT_S, Failure, Notification
from stillskip.records import AlertEvent
from stillskip.redact import Url, scrub_reply
from stillskip.runtime import http_client, log

# Its messages quote addresses and replies, which hold keys.
logging.getLogger("apprise").propagate = False
logging.getLogger("urllib3").setLevel(logging.ERROR)
_ASSET = apprise.AppriseAsset(app_id="stillskip", interpret_escapes=False, interpret_emojis=False, async_mode=False)
# Where its services keep their recipients.
_TARGET_LISTS = ("targets", "topics", "channels", "rooms", "users", "groups", "devices", "phone", "members", "events")


def _inert(text: str) -> str:
    """Chat services act on a mention or a link even in plain text. A space without width parts it."""
    return re.sub(r"(?<=[@<\]])(?=[\w!@#(])", "\u200b", text)


def _service(address: str) -> Any:
    if (service := apprise.Apprise.instantiate(address, _ASSET)) is None:
        scheme = address.partition("://")[0][:20]
        raise ConfigError(f"notify: Apprise cannot use that {scheme}:// address; its manual gives each service's form")
    return service


def _target_lists(service: Any) -> dict[str, list[Any]]:
    lists = {name: value for name in _TARGET_LISTS if isinstance(value := vars(service).get(name), list)}
    return lists if sum(map(len, lists.values())) == len(service) > 1 else {}


class AppriseSink:
    """A `Sink` for any service that Apprise knows."""

    alerts = frozenset({"raised", "changed"})  # a phone need not ring to say that it is over
    is_for_phones = True

    def __init__(self, address: str) -> None:
        self.address, self.shown, self._service = address, address.partition("://")[0][:20], _service(address)
        url = Url.parse(address)
        self._secrets = Url(url.scheme, url.user, url.password, "", f"{url.host}/{url.rest}")  # a host may be a key
        self.warning: str | None = None  # about the last message that it took

    def targets(self) -> list["AppriseSink"]:
        """One sink for each topic, chat or recipient. Apprise fails if any does, and a retry would repeat the rest."""
        lists, sinks = _target_lists(self._service), list[AppriseSink]()
        for name, target in ((name, target) for name, targets in lists.items() for target in targets):
            sink = AppriseSink(self.address)
            vars(sink._service).update({each: [target] if each == name else [] for each in lists})
            sink.shown = f"{self.shown}, target {len(sinks) + 1}"
            sink.address += f" {len(sinks)}" if sinks else ""
            sinks.append(sink)
        return sinks or [self]

    def _notify(self, alert: AlertEvent, attachment: str | None) -> Failure | None:
        result = apprise.Apprise(self._service, _ASSET).notify(
            _inert(templates.text(alert)),
            _inert(templates.title(alert)),
            apprise.NotifyType.WARNING if alert["type"] == "raised" else apprise.NotifyType.INFO,
            body_format=apprise.NotifyFormat.TEXT,
            attach=attachment,
            timeout=TIMEOUT_S,
            log_level=logging.DEBUG,
        )
        if result:
            return None
        logged = list(result.logs())
        if result.timeout_count or any("Read timed out" in each.message for each in logged):
            return Failure("it does not answer", retryable=True, unanswered=True)
        said = next((each.message for each in logged if each.level in ("WARNING", "ERROR")), "it did not take it")
        status = re.search(r"error=([45]\d\d)", said)  # ntfy adds two digits to the status
        login_refused = any(re.search(r"\(53[45], ", each.message) for each in logged)  # SMTP's codes for that
        cause = "it refuses the login" if login_refused else scrub_reply(said, self._secrets)
        return Failure(cause, http_client.retryable(int(status[1])) if status else not login_refused)

    def send(self, message: Notification) -> Failure | None:
        refusal = None
        if self._service.attachment_support and message.picture:
            # Several services read an attachment only from a file.
            with suppress(OSError), tempfile.TemporaryDirectory(prefix="stillskip-") as folder:
                (path := Path(folder, "picture.jpg")).write_bytes(message.picture)
                if (refusal := self._notify(message.alert, str(path))) is None or refusal.unanswered:
                    self.warning = None
                    return refusal
        failure = self._notify(message.alert, None)
        self.warning = f"the picture was refused: {refusal.problem}" if refusal and not failure else None
        if self.warning:
            log.warning(self.warning, sink=self.shown)
        return failure
