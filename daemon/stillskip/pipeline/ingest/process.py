"""The main thread of an ingest process: it does as the supervisor says, reports back, and moves WebRTC's packets."""

import asyncio
import gc
import socket

from stillskip.errors import StillskipError
from stillskip.pipeline import messages
from stillskip.pipeline.ingest.camera_run import CameraRun
from stillskip.pipeline.ingest.compiled.library import library
from stillskip.pipeline.ingest.limiter import DecodeLimiter
from stillskip.pipeline.ingest.sender import Sender
from stillskip.pipeline.messages.shared import SharedMemory
from stillskip.runtime import log

_REPORT_S = 0.25
_STUCK_REPORTS = 60  # counted, not timed, so that a machine that was suspended blames nobody


class MainThread:
    """The event loop of an ingest process, which holds its runs."""

    def __init__(
        self,
        supervisor: messages.Channel[messages.IngestToSupervisor, messages.SupervisorToIngest],
        sender: Sender,
        limiter: DecodeLimiter,
    ) -> None:
        self._supervisor, self._sender, self._limiter = supervisor, sender, limiter
        self._runs: dict[int, CameraRun] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report())
            readable = asyncio.Event()
            asyncio.get_running_loop().add_reader(self._supervisor, readable.set)
            while await readable.wait():
                readable.clear()
                for message in self._supervisor.receive():
                    self._obey(message, tasks)
                    await asyncio.sleep(0)  # hundreds of cameras may start at once, and the heartbeat must go on

    def _obey(self, message: messages.SupervisorToIngest, tasks: asyncio.TaskGroup) -> None:
        run = self._runs.get(message.run)
        match message:
            case messages.Start():
                parent = CameraRun(message, self._supervisor, self._sender, self._limiter)
                self._runs |= {message.run: parent} | parent.zones
            case messages.Request():
                tasks.create_task(self._answer(run, message))
            case messages.Stop() if run:
                tasks.create_task(run.stop(message.reason))
            case messages.Discard() if run:
                run.queue.discard("shutdown")
            case messages.StandBy() if run:
                run.stand_by(message.until_ns)
            case messages.Steer() if run:
                run.steer(message)
            case messages.KeepVideo() if run:
                run.keep_video(message.order)

    async def _answer(self, run: CameraRun | None, request: messages.Request) -> None:
        body: bytes | messages.Answer | bool | StillskipError | None
        try:
            body = await run.answer(request.body) if run else None
        except StillskipError as error:
            body = error
        except Exception as error:  # a stranger's offer must not take other cameras down
            log.exception("a request failed unexpectedly")
            body = StillskipError(f"internal error: {type(error).__name__}")
        self._supervisor.send(messages.Reply(request.run, request.number, body))

    async def _report(self) -> None:
        while True:
            over = [number for number, run in self._runs.items() if run.over]
            for number in over:
                self._runs.pop(number).leave()
            for run in self._runs.values():
                run.check(_REPORT_S)
            if not self._supervisor.congested:  # the counts keep until it reads again
                reports = [report for run in self._runs.values() for report in run.report()]
                self._supervisor.send(messages.Heartbeat(self._limiter.stuck(_STUCK_REPORTS)), *reports)
            if over:
                gc.collect()  # a run's parts refer to each other, and hold frames that the collector does not weigh
            await asyncio.sleep(_REPORT_S)


def serve(
    supervisor: messages.Channel[messages.IngestToSupervisor, messages.SupervisorToIngest], descriptors: list[int]
) -> None:
    link, memory = descriptors
    library()  # now, since a camera that waited for the compiler would count as stuck
    limiter = DecodeLimiter()
    sender = Sender(messages.Channel(socket.socket(fileno=link)), SharedMemory(memory), limiter)
    asyncio.new_event_loop().run_until_complete(MainThread(supervisor, sender, limiter).run())
