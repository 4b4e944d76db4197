"""Finds the JPEGs in a stream of bytes by their own markers. Cameras frame them in every wrong way. Pure logic."""

import re

from stillskip import limits

START = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # the others occur within a picture's coded data
_START_OF_IMAGE, _END_OF_IMAGE = 0xD8, 0xD9


class Splitter:
    """An incremental parser that cuts a stream of bytes into JPEGs."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = 0  # of the picture at the buffer's start; 0 while there is none

    def feed(self, data: bytes) -> list[bytes]:
        """The pictures that `data` completes. One that breaks off is given as it is, once the next one starts."""
        self._buffer += data
        pictures = []
        while (self._scanned or self._find_start()) and (end := self._find_end()):
            pictures.append(bytes(self._buffer[:end]))
            del self._buffer[:end]
            self._scanned = 0
        if len(self._buffer) > limits.PICTURE_BYTES:
            self._buffer, self._scanned = bytearray(), 0
        return pictures

    def rest(self) -> list[bytes]:
        """At the stream's end: a picture that has no end marker."""
        return [bytes(self._buffer)] if self._scanned else []

    def _find_start(self) -> bool:
        start = self._buffer.find(START)
        del self._buffer[: start if start >= 0 else 1 - len(START)]
        self._scanned = 2 if start >= 0 else 0
        return start >= 0

    def _find_end(self) -> int:
        """Segments are stepped over by their lengths, since one may hold a whole thumbnail."""
        buffer = self._buffer
        while marker := _MARKER.search(buffer, self._scanned):
            code, after = buffer[marker.end() - 1], marker.end()
            if code in (_START_OF_IMAGE, _END_OF_IMAGE):
                return after if code == _END_OF_IMAGE else marker.start()
            if after + 2 > len(buffer):
                self._scanned = marker.start()
                return 0
            self._scanned = after + int.from_bytes(buffer[after : after + 2])
        self._scanned = max(self._scanned, len(buffer) - 1)
        return 0
