import argparse
import socket
from pathlib import Path

from reelcap.cli import flags
from reelcap.errors import UsageError
from reelcap.settings.services import ServeSettings
from reelcap.util.logs import log_as_service
from reelcap.util.processes import stop_on_signals

_DEFAULT_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="to listen on (default: %(default)s)")
    for name, port in _DEFAULT_PORTS.items():
        parser.add_argument(
            f"--{name}-port", type=int, default=port, metavar="PORT", help="default: %(default)s"
        )
    parser.add_argument("--tls-cert", type=Path, metavar="PEM", help="serve gRPC over TLS")
    parser.add_argument("--tls-key", type=Path, metavar="PEM", help="the certificate's key")
    flags.add_settings(parser, ServeSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.bundles.captioner_bundle import Bundle
    from reelcap.inference.triton.server import TritonServer

    settings = flags.given_settings(arguments, ServeSettings)
    log_as_service(settings.log_format, settings.log_level)
    Bundle.load(settings.model)  # Triton would bury the reason in its own output
    for name in _DEFAULT_PORTS:
        _check_free(arguments.host, getattr(arguments, f"{name}_port"), f"--{name}-port")
    options = [f"--http-port={arguments.http_port}", f"--metrics-port={arguments.metrics_port}"]
    options += _tls_options(arguments.tls_cert, arguments.tls_key)
    TritonServer(settings, arguments.host, arguments.grpc_port, options).run(stop_on_signals())
    return 0


def _check_free(host: str, port: int, flag: str) -> None:
    try:
        socket.create_server((host, port), family=socket.getaddrinfo(host, None)[0][0]).close()
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}:{port} ({error}); change {flag}") from None


def _tls_options(certificate: Path | None, key: Path | None) -> list[str]:
    if not (certificate or key):
        return []
    if not (certificate and key and certificate.is_file() and key.is_file()):
        raise UsageError("--tls-cert and --tls-key must both name a file")
    return ["--grpc-use-ssl=true", f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
