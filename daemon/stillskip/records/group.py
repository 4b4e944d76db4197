"""A consumer group: each record goes to one member, and comes back if that member never acknowledges it."""

from collections.abc import Callable, Iterator

from stillskip.records.ids import Entry, parse_id
from stillskip.records.problems import Report, Trimmed, report_missed, verified
from stillskip.records.record import Record
from stillskip.records.stores.consumer import Consumer
from stillskip.records.stores.streams import newest_id
from stillskip.records.stores.waiting import Waiting


class Group:
    """One member's view of a consumer group. Iterate over it, and `ack` each record when its work is done."""

    def __init__(self, group_consumer: Consumer, cameras: Callable[[], list[str]], report: Report) -> None:
        self.group_consumer, self._cameras, self._report = group_consumer, cameras, report
        self._positions: dict[str, str] = {}  # per camera: the group is known to have got this far
        self.group_consumer.join(self._listed())

    def _listed(self) -> list[str]:
        cameras = self._cameras()
        for camera in (camera for camera in cameras if camera not in self._positions):
            self.group_consumer.join([camera])
            self._positions[camera] = self.group_consumer.position(camera) or "0"
        return cameras

    def __iter__(self) -> Iterator[Record]:
        return self.records()

    def records(self, idle_s: float | None = None) -> Iterator[Record]:
        """Rides out Redis outages. Ends after `idle_s` without a record, if given."""
        return (record for record in self.poll(idle_s) if record)

    def poll(self, idle_s: float | None = None) -> Iterator[Record | None]:
        """Like `records`, but also yields None at least every second while nothing comes."""
        waiting = Waiting(idle_s)
        while not waiting.timed_out:
            records = []
            with waiting.attempt():
                records = self.read()
            for record in records:
                yield record
                waiting.restart()
            yield None

    def read(self) -> list[Record]:
        """At most one record per camera. Waits briefly if there is none."""
        cameras = self._listed()
        if len(cameras) <= 16:  # beyond that, asking each time would cost more than it tells
            self._positions |= {camera: self.group_consumer.position(camera) or "0" for camera in cameras}
        return self._checked(self.group_consumer.read(cameras, self._trimmed))

    def reclaim(self) -> list[Record]:
        """Takes over records that were not acknowledged in time. Iterating does this by itself."""
        found: dict[tuple[str, str], tuple[str, Entry]] = {}
        for camera in self._listed():
            while len(found) < 64:
                entries, trimmed = self.group_consumer.reclaim(camera)
                for entry in trimmed:
                    self._trimmed(camera, entry)
                if not entries or (camera, entries[0][0]) in found:
                    break
                found[camera, entries[0][0]] = camera, entries[0]
        return self._checked(list(found.values()))

    def _trimmed(self, camera: str, entry: str) -> None:
        self._report(Trimmed(camera, entry))

    def _checked(self, entries: list[tuple[str, Entry]]) -> list[Record]:
        records = []
        for camera, (entry, fields) in entries:
            position = self._positions[camera]
            self._positions[camera] = max(position, entry, key=parse_id)
            if (record := verified(camera, entry, fields, self._report)) is None:
                self.group_consumer.ack(camera, entry)
                continue
            # The entry before this one was handed to nobody if the group had not got to it and it is gone.
            previous = record.meta.get("previous", "0")
            skipped = parse_id(previous) > parse_id(position)
            if skipped and not newest_id(self.group_consumer.connection, camera, previous, previous):
                self._trimmed(camera, previous)
            report_missed(record, record.meta.get("missed", 0), self._report)
            records.append(record)
        return records

    def ack(self, record: Record) -> None:
        self.group_consumer.ack(record.camera, record.id)

    def hold(self, record: Record) -> None:
        """Restarts the record's reclaim timer, for work that takes long."""
        self.group_consumer.hold(record.camera, record.id)
