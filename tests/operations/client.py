"""Calls any RPC by its name, with JSON in and out. The messages come from the server's reflection."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import Any

# Processes are started while calls are under way, and none of them uses this library.
os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="NONE")

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import MethodDescriptor
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from kubelab import Object

Code = grpc.StatusCode
# What a caller gets when a replica, the database or a connection fails under its call.
PASSING = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)
OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]
METHODS: dict[str, MethodDescriptor] = {}


class Refused(Exception):
    def __init__(self, method: str, error: Any) -> None:
        self.code: Code = error.code()
        self.message: str = error.details() or ""
        super().__init__(f"{method}: {self.code.name}: {self.message}")


class Client:
    def __init__(self, port: int, token: str) -> None:
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS)
        self._metadata = (("authorization", f"Bearer {token}"),)

    def learn_methods(self) -> None:
        """Call it once, on a server that asks for no credentials."""
        source = ProtoReflectionDescriptorDatabase(self.channel)
        pool = descriptor_pool.DescriptorPool(source)
        for service in source.get_services():
            METHODS.update(pool.FindServiceByName(service).methods_by_name)

    @staticmethod
    def encode(method: str, manifest: bytes = b"", **request: Any) -> bytes:
        message = message_factory.GetMessageClass(METHODS[method].input_type)(**({"manifest": manifest} if manifest else {}))
        return json_format.ParseDict(request, message).SerializeToString()

    def send(self, method: str, request: bytes, seconds: float = 120) -> Iterator[bytes]:
        path = f"/{METHODS[method].containing_service.full_name}/{method}"
        call: grpc.UnaryStreamMultiCallable[bytes, bytes] = self.channel.unary_stream(path)
        try:
            yield from call(request, seconds, self._metadata)
        except grpc.RpcError as error:
            raise Refused(method, error) from None

    def stream(self, method: str, seconds: float = 120, **request: Any) -> Iterator[Object]:
        for answer in self.send(method, self.encode(method, **request), seconds):
            yield json_format.MessageToDict(message_factory.GetMessageClass(METHODS[method].output_type).FromString(answer))

    def call(self, method: str, seconds: float = 120, enough: str = "", **request: Any) -> Object:
        """The answer. Of a stream, the first that holds the words `enough`, or else the last."""
        for answer in self.stream(method, seconds, **request):
            if enough and enough in str(answer):
                break
        return answer

    def insist(self, method: str, **request: Any) -> Object:
        """Repeat a call for as long as it fails for a passing cause."""
        deadline = time.time() + 600
        while True:
            try:
                return self.call(method, 60, **request)
            except Refused as refusal:
                if refusal.code not in PASSING or time.time() > deadline:
                    raise
            time.sleep(0.3)

    def all(self, method: str, field: str, **request: Any) -> list[Object]:
        """The entries of every page."""
        found, token = [], ""
        while True:
            page = self.insist(method, page_size=1000, page_token=token, **request)
            found += page.get(field, [])
            if not (token := page.get("nextPageToken", "")):
                return found
