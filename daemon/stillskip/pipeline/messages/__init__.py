"""What the daemon's processes say to each other, and how it travels.

A *run* is one camera's time in one ingest process. Its number is never used again.
"""

# isort: skip_file
from stillskip.pipeline.messages.channel import Channel, Closed
from stillskip.pipeline.messages.device import Clip, DeviceReport, DeviceToSupervisor, Discard, EarlyFrame, ForgetBase
from stillskip.pipeline.messages.device import FreeRows, GaveUp, LinkClosed, Load, Loaded, RowsTaken, SharedClip
from stillskip.pipeline.messages.device import StepPosition, SupervisorToDevice, Watched
from stillskip.pipeline.messages.ingest import Answer, ChangeDecoder, HangUp, Heartbeat, IngestToSupervisor
from stillskip.pipeline.messages.ingest import Offer, PictureKept, Progress, Reply, Request, Retune
from stillskip.pipeline.messages.ingest import SessionOver, Snapshot, SourceOver, StandBy, Start, State, StateChange
from stillskip.pipeline.messages.ingest import KeepVideo, Steer, Stop, SupervisorToIngest, VideoPart, View
from stillskip.pipeline.messages.steps import Announce, Begin, CellChange, DeviceToIngest, End, Free, IngestToDevice
from stillskip.pipeline.messages.steps import Rules, Stamp, Step, Taken, frames_lost

VERSION = 7
"""Raise it with any change here. A process that is replaced after an upgrade on disk then refuses to start."""
