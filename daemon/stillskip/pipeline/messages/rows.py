"""Rows go from the device to the supervisor in shared memory, and stay there until Redis or the spool has them."""

import weakref
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stillskip.pipeline.messages.device import Clip, EarlyFrame, FreeRows, RowsTaken, SharedClip
from stillskip.pipeline.messages.shared import SharedBlock, SharedMemory

MEMORY_BYTES = 64 * 2**30  # of addresses; only the pages in use take memory
_IN_TRANSIT_BYTES = 256 * 2**20
_NO_ROWS = np.zeros((0, 0), np.uint8)


def _with_rows(message: Clip | EarlyFrame, rows: np.ndarray) -> Clip | EarlyFrame:
    if isinstance(message, EarlyFrame):
        return replace(message, step=replace(message.step, rows=rows))
    return replace(message, rows=rows)


class RowSender:
    """The device's end."""

    def __init__(self, memory: SharedMemory) -> None:
        self.memory = memory
        self._in_transit_bytes = 0

    @property
    def congested(self) -> bool:
        """The supervisor is behind. Rows that it holds for a Redis that is away fall under its own limits."""
        return self._in_transit_bytes > _IN_TRANSIT_BYTES or self.memory.used_bytes > MEMORY_BYTES // 2

    def share(self, message: Clip | EarlyFrame) -> Clip | EarlyFrame | SharedClip:
        rows = message.step.rows if isinstance(message, EarlyFrame) else message.rows
        if not rows.size:
            return message
        if isinstance(message, Clip) and (repairs := message.repairs):
            bare = replace(message, rows=_NO_ROWS, repairs=replace(repairs, data=_NO_ROWS))
            return SharedClip(bare, self._copy(rows), self._copy(repairs.data))
        return SharedClip(_with_rows(message, _NO_ROWS), self._copy(rows))

    def _copy(self, rows: np.ndarray) -> SharedBlock:
        block = self.memory.allocate(rows.shape)
        self.memory.array(block)[:] = rows
        self._in_transit_bytes += block.size
        return block

    def receive(self, message: RowsTaken | FreeRows) -> None:
        if isinstance(message, RowsTaken):
            self._in_transit_bytes -= message.rows.size
        else:
            self.memory.free(message.rows)


class RowReceiver:
    """The supervisor's end. Any thread may call `send`."""

    def __init__(self, memory: SharedMemory, send: Callable[[RowsTaken | FreeRows], None]) -> None:
        self._memory, self._send = memory, send

    def take(self, shared: SharedClip) -> Clip | EarlyFrame:
        """Its rows are not copied. They are given back when the last view of them is gone."""
        message = _with_rows(shared.message, self._view(shared.rows))
        if isinstance(message, Clip) and message.repairs and shared.repairs:
            return replace(message, repairs=replace(message.repairs, data=self._view(shared.repairs)))
        return message

    def _view(self, block: SharedBlock) -> np.ndarray:
        rows = self._memory.array(block)
        rows.flags.writeable = False
        self._send(RowsTaken(block))
        weakref.finalize(rows, self._send, FreeRows(block)).atexit = False
        return rows
