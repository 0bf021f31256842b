"""A TCP relay on loopback whose connections can be broken in the ways that a network breaks them."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass


@dataclass(eq=False)
class Link:
    near: socket.socket
    far: socket.socket
    passes_requests: bool = True
    passes_answers: bool = True

    def cut(self) -> None:
        for end in (self.near, self.far):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def dial(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Relay:
    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect
        self._links: set[Link] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Close the connections that are open. New ones work."""
        for link in self._links.copy():
            link.cut()

    def lose_answers(self) -> None:
        """On the connections that are open, requests still arrive but their answers do not."""
        for link in self._links.copy():
            link.passes_answers = False

    def silence(self) -> None:
        """The connections that are open pass nothing more, and neither end is told."""
        for link in self._links.copy():
            link.passes_requests = link.passes_answers = False

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with near, suppress(OSError), self._connect() as far:
            link = Link(near, far)
            self._links.add(link)
            answers = threading.Thread(target=_pump, args=[link, far, near, lambda: link.passes_answers], daemon=True)
            answers.start()
            _pump(link, near, far, lambda: link.passes_requests)
            answers.join()
            self._links.discard(link)


def _pump(link: Link, source: socket.socket, sink: socket.socket, passes: Callable[[], bool]) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            if passes():
                sink.sendall(data)
    if passes():
        link.cut()
