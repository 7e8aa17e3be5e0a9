"""A stand-in for a managed broker's login: it takes TLS and SASL, and relays all else to Kafka."""

import socket
import socketserver
import ssl
import struct
import threading
from contextlib import suppress

from harness.services import HOST

_HANDSHAKE, _AUTHENTICATE = 17, 36
_AUTHENTICATION_FAILED = 58
_SESSION_MS = 1000  # The client must log in again this often.


class SaslGateway(socketserver.ThreadingTCPServer):
    """`accepts` is given the bytes of each login, and returns the reply, or None to refuse it."""

    daemon_threads = True

    def __init__(self, broker_port, pem, accepts):
        super().__init__((HOST, 0), _Connection)
        self.broker_port, self.accepts, self.port = broker_port, accepts, self.server_address[1]
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(pem)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError, struct.error),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection((HOST, self.server.broker_port)) as broker,
            client.makefile("rb") as requests,
            broker.makefile("rb") as replies,
        ):
            while request := _read(requests):
                if not (reply := self._login_reply(request)):
                    broker.sendall(_sized(request))
                    ports = (self.server.broker_port, self.server.port)
                    reply = _read(replies).replace(*map(_advertised, ports))
                client.sendall(_sized(reply))

    def _login_reply(self, request):
        api, version, correlation, id_length = struct.unpack_from(">hhih", request)
        body, header = request[10 + id_length :], struct.pack(">i", correlation)
        if api == _HANDSHAKE:
            return header + struct.pack(">hi", 0, 1) + body  # It offers what was asked for.
        if api != _AUTHENTICATE:
            return None
        assert version == 2
        # Before the bytes come an empty list of tags, and their length as a varint.
        start = next(at for at in range(1, 5) if body[at] < 128) + 1
        answer = self.server.accepts(body[start:-1])
        code, answer = (_AUTHENTICATION_FAILED, b"") if answer is None else (0, answer)
        fields = struct.pack(">xhxB", code, len(answer) + 1) + answer
        return header + fields + struct.pack(">qx", _SESSION_MS)


def _read(stream):
    return stream.read(*struct.unpack(">i", stream.read(4)))


def _sized(frame):
    return struct.pack(">i", len(frame)) + frame


def _advertised(port):
    return HOST.encode() + struct.pack(">i", port)
