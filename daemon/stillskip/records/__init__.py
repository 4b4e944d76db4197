"""Records: their format (docs/records.md), and reading them back, verified. This needs only the base install."""

from stillskip.records.aio import AsyncGroup, AsyncReader
from stillskip.records.coverage.absences import Period
from stillskip.records.events import Event, Gap, Offline, Online, event_data
from stillskip.records.frames import activity, changed_cells, distances, single_frame, step_shown_at
from stillskip.records.geometry import Geometry, parse_geometry
from stillskip.records.group import Group
from stillskip.records.ids import Entry, next_id, parse_id
from stillskip.records.jpegs import Jpeg
from stillskip.records.meta import Meta, end_ns
from stillskip.records.notes import AlertEvent, AlertType, Caption
from stillskip.records.problems import Continuity, Damaged, Hole, Problem, Trimmed, log_problem
from stillskip.records.reader import Reader
from stillskip.records.record import DTYPES, Record
from stillskip.records.repairs import ANY_ERROR, DEFAULT_MAX_ERROR, Repairs
from stillskip.records.scores import Reading, Span
from stillskip.records.stores.base import Store
from stillskip.records.stores.redis import RedisStore, parse_note
