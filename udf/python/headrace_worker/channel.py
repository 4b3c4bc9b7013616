"""The worker's end of the socket. The engine's `frames.rs` describes the messages."""

import os
import socket
import struct

BATCH, END, ERROR = b"B", b"E", b"X"
HEADER = struct.Struct("<cQ")


class Channel:
    def __init__(self) -> None:
        """Takes over standard input, and leaves an empty one for the user's code."""
        self._socket = socket.socket(fileno=os.dup(0))
        self._reader = self._socket.makefile("rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def receive(self) -> tuple[bytes, bytes]:
        tag, length = HEADER.unpack(self._read(HEADER.size))
        return tag, self._read(length)

    def send(self, tag: bytes, body: bytes) -> None:
        try:
            self._socket.sendall(HEADER.pack(tag, len(body)))
            self._socket.sendall(body)
        except ConnectionError:
            os._exit(0)

    def _read(self, length: int) -> bytes:
        try:
            data = self._reader.read(length)
        except ConnectionError:
            data = b""
        if len(data) < length:
            os._exit(0)
        return data
