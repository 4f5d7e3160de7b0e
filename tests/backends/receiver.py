"""A backend on loopback, for OTLP over HTTP and gRPC and for Pyroscope.

It prints its ports, and then each request as a line of JSON. It runs in a folder that may hold:
  answer       how to answer from now on: ok, STATUS, STATUS:RETRY_SECONDS, slow:SECONDS,
               partial, or limit:BYTES
  server.pem   a key and a certificate, for TLS
  clients.pem  the certificates that clients must have
Usage: receiver.py [HTTP_PORT GRPC_PORT]
"""

import gzip
import json
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import grpc
import otlp_rules
import pyroscope_rules
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.profiles.v1development import (
    profiles_service_pb2 as service,
)

PATHS = {
    "/v1development/profiles": ("http", "application/x-protobuf"),
    "/push.v1.PusherService/Push": ("pyroscope", "application/proto"),
}
GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
printing = threading.Lock()


@dataclass
class Answer:
    status: int = 200
    message: str = ""
    retry_seconds: int | None = None
    body: bytes = b""


def file(name: str) -> bytes:
    return Path(name).read_bytes() if Path(name).exists() else b""


def receive(protocol: str, body: bytes, headers: dict[str, str]) -> Answer:
    kind, _, amount = (file("answer").decode() or "ok").partition(":")
    line: dict[str, Any] = {"protocol": protocol, "at": time.time(), "headers": headers}
    answer, profiles = Answer(), []
    if kind == "slow":
        time.sleep(float(amount))
        answer = Answer(503, "too late")
    elif kind.isdigit():
        # Careless servers repeat what they were sent.
        answer = Answer(int(kind), f"no, to {headers}", int(amount) if amount else None)
    elif kind == "limit" and len(body) > int(amount):
        answer = Answer(413, "received message larger than max")
    else:
        try:
            rules = pyroscope_rules if protocol == "pyroscope" else otlp_rules
            profiles = rules.read(body)
        except (AssertionError, LookupError, ValueError) as error:
            line["fault"], answer = repr(error), Answer(400, repr(error))
    if kind == "partial" and protocol != "pyroscope":
        profiles.remove(max(profiles, key=lambda it: it["samples"]))
        partial = service.ExportProfilesPartialSuccess(
            rejected_profiles=1, error_message="one too many"
        )
        response = service.ExportProfilesServiceResponse(partial_success=partial)
        answer.body = response.SerializeToString()
    with printing:
        line |= {"status": answer.status, "size": len(body), "profiles": profiles}
        print(json.dumps(line), flush=True)
    return answer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        protocol, kind = PATHS[self.path]
        assert self.headers["Content-Type"] == kind
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = receive(protocol, body, headers)
        if answer.status != 200 and protocol == "http":
            answer.body = Status(message=answer.message).SerializeToString()
        elif answer.status != 200:
            kind = "application/json"
            answer.body = json.dumps({"message": answer.message}).encode()
        self.send_response(answer.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer.body)))
        if answer.retry_seconds is not None:
            self.send_header("Retry-After", str(answer.retry_seconds))
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def export(body: bytes, context: grpc.ServicerContext) -> bytes:
    headers = {name: str(value) for name, value in context.invocation_metadata()}
    answer = receive("grpc", body, headers)
    if answer.status == 200:
        return answer.body
    code = GRPC_CODES[answer.status]
    if answer.retry_seconds is not None:
        status, info = Status(code=code.value[0], message=answer.message), RetryInfo()
        info.retry_delay.seconds = answer.retry_seconds
        status.details.add().Pack(info)
        details = ("grpc-status-details-bin", status.SerializeToString())
        context.set_trailing_metadata((details,))
    context.abort(code, answer.message)


def main() -> None:
    http_port, grpc_port = [int(it) for it in sys.argv[1:]] or [0, 0]
    identity, clients = file("server.pem"), file("clients.pem")
    http = ThreadingHTTPServer(("127.0.0.1", http_port), Handler)
    server = grpc.server(ThreadPoolExecutor(16))
    name = service.DESCRIPTOR.services_by_name["ProfilesService"].full_name
    methods: dict[str, Any] = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, methods)]
    )
    address = f"127.0.0.1:{grpc_port}"
    if identity:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain("server.pem")
        if clients:
            tls.verify_mode = ssl.CERT_REQUIRED
            tls.load_verify_locations("clients.pem")
        http.socket = tls.wrap_socket(http.socket, server_side=True)
        credentials = grpc.ssl_server_credentials(
            [(identity, identity)], clients or None, bool(clients)
        )
        grpc_port = server.add_secure_port(address, credentials)
    else:
        grpc_port = server.add_insecure_port(address)
    server.start()
    print(json.dumps([http.server_address[1], grpc_port]), flush=True)
    http.serve_forever()


if __name__ == "__main__":
    main()
