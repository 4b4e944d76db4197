"""Video that a watch has jumped over, and how its late alerts are joined to the live ones. Pure logic.

An event that is under way where the jump ends belongs to the live pass, which has reported it by then. The pass over
the backlog reports all the others. So each event has one alert.
"""

from dataclasses import dataclass

from stillskip.records import AlertEvent, Record
from stillskip.records.coverage.watches import BACKLOG
from stillskip.watch.alert_state import Alerter, AlertState, Observation
from stillskip.watch.items import Junction


@dataclass
class Backlog(AlertState):
    """The state of one watch's pass over the video that it has jumped over."""

    identity: str = ""
    since_ns: int = 0
    last_entry: str = "0-0"  # the record in which `until_ns` lies
    joined: bool | None = None  # as in `Junction`. None until the live pass has settled that.
    junction: Observation | None = None  # the step at which it did
    inherited: str | None = None  # the incident, or the value, that the live pass took across the jump
    held: AlertEvent | None = None  # the latest raise or change, until it is known not to be the live pass's

    @property
    def stored_as(self) -> str:
        return f"{BACKLOG}{self.identity}:{self.since_ns}"

    def settle(self, junction: Junction) -> None:
        self.joined, self.junction = junction
        if junction.step:
            self.last_entry, self.until_ns = junction.step.entry, junction.step.time_ns

    def ends_inherited(self, alert: AlertEvent) -> bool:
        """Whether the alert shows that the live pass has taken a new event for the old one."""
        return bool(self.joined and self.inherited and alert.get("incident") == self.inherited)

    def hand_over(self, end: AlertEvent, live: Alerter) -> list[AlertEvent]:
        """After such an alert. If the new event still goes on, it is raised now, as the live pass's."""
        is_same = live.state.incident == self.inherited and not live.state.jumped_ns
        if not (is_same and self.junction) or live.watch.confirm:  # a second opinion is had on the way there
            return []
        self.inherited = None
        return [end, live.open_incident(self.junction)]

    def sift(self, alert: AlertEvent) -> list[AlertEvent]:
        """What is to be sent, now that its pass has come to this alert."""
        if not self.joined:
            return [alert]
        held, self.held = self.held, None
        earlier = [held] if held else []
        if alert["type"] in ("raised", "changed"):
            self.held = alert
            return earlier
        return [] if self.ends_inherited(alert) else [*earlier, alert]

    def finish(self, alerter: Alerter, reason: str | None = None) -> list[AlertEvent]:
        """What is left to be sent at its end."""
        assert self.until_ns is not None
        end, held = alerter.interrupt("cleared", reason, self.until_ns), self.held
        if not self.joined:
            return [end] if end else []
        if held and held["type"] == "changed":  # the live pass reports a value only if it is another than it had
            return [held] if held["value"] == self.inherited else []
        # With an incident of its own still open, the live pass has taken the new event for the old one.
        return [held, end] if held and end and self.inherited else []


def jump(identity: str, state: AlertState, newest: Record, unsettled: Backlog | None) -> Backlog:
    """Moves the state to just before the last step of `newest`. The backlog of an earlier jump may grow by that."""
    backlog = unsettled or Backlog(**vars(state), identity=identity, since_ns=state.reached_ns)
    if backlog.entry == "0-0" and backlog.epoch is None and backlog.since_ns:  # not all that an archive has
        backlog.entry = f"{backlog.since_ns // 10**6 - 1}-0"
    backlog.jumped_ns, backlog.inherited = None, state.incident or state.value
    backlog.last_entry, backlog.until_ns = newest.id, newest.time_ns[-1]
    state.entry = newest.meta.get("previous", "0-0")
    state.epoch, state.pts, state.reached_ns = newest.epoch, newest.pts[-1] - 1e-4, newest.time_ns[-1]
    state.jumped_ns, state.attempts = state.reached_ns, 0
    state.candidate = state.low_ns = state.lapse = None
    return backlog
