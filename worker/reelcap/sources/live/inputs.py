"""Opens a live source, and says in plain words why it failed. Runs in a recorder process."""

import errno
import os
import select
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from reelcap.errors import TryAgain
from reelcap.sources.live.protocol import Cause, Ended

PROBE_SECONDS = 10  # A picture's size may not be known before its first key frame.

_PROBING = {"analyzeduration": str(PROBE_SECONDS * 10**6), "probesize": str(32 * 2**20)}
# With these alone, a playlist or a redirect cannot make FFmpeg open a local file.
_PROTOCOLS = "rtmp,rtmps,rtp,srtp,udp,http,https,httpproxy,crypto,tcp,tls"
_NETWORK = {"protocol_whitelist": _PROTOCOLS, "rtsp_flags": "prefer_tcp", "live_start_index": "-1"}
# The concat demuxer takes the URL from standard input, where other users cannot see it.
_SRT_RELAY = (
    "ffmpeg -v quiet -f concat -safe 0 -protocol_whitelist fd,pipe,srt -i pipe:0 "
    "-map 0:v:0 -map 0:a:0? -c copy -flush_packets 1 -f mpegts pipe:1"
)
_NO_STREAM = "the server has no such stream; check the path, and that it is being published"
_REASONS = {
    errno.ECONNREFUSED: "the connection was refused; check the host and the port",
    errno.EHOSTUNREACH: "the host cannot be reached",
    errno.ENETUNREACH: "the host cannot be reached",
    errno.ETIMEDOUT: "the host does not answer",
}


@contextmanager
def open_live(address: str | int, verify_tls: bool) -> Iterator[InputContainer]:
    if isinstance(address, int):
        opened = _open_pipe(address)
    elif address.startswith("srt:"):
        opened = _open_srt(address)
    else:
        opened = _open_url(address, verify_tls)
    with opened as container:
        yield container


def explain(error: av.FFmpegError, address: str | int) -> Ended:
    """The error's own text is never used whole, since it quotes the URL."""
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return Ended(Cause.REFUSED, "the login was refused; check the user name and the password")
    if isinstance(error, av.HTTPNotFoundError):
        return Ended(Cause.LOST, _NO_STREAM)
    if isinstance(address, int):
        advice = "pipe it as MPEG-TS, Matroska or FLV"
    elif reason := _REASONS.get(error.errno or 0):
        return Ended(Cause.LOST, reason)
    else:
        advice = "check the address and the login"
        if urlsplit(address).scheme in ("rtsps", "rtmps", "https"):
            advice = "check the address, the login and the server's certificate"
    return Ended(Cause.LOST, f"no video could be read ({error.strerror}); {advice}")


@contextmanager
def _open_pipe(descriptor: int) -> Iterator[InputContainer]:
    select.select([descriptor], [], [])  # Until it has had a writer, a named pipe reads as ended.
    os.set_blocking(descriptor, True)
    with _open(f"pipe:{descriptor}", {"protocol_whitelist": "pipe"}) as container:
        yield container


@contextmanager
def _open_url(url: str, verify_tls: bool) -> Iterator[InputContainer]:
    options = _NETWORK | {"tls_verify": str(int(verify_tls))}
    if url.startswith("rtmp"):  # It sends its codecs first, and FFmpeg would wait on for sound.
        options["analyzeduration"] = str(2 * 10**6)
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    try:
        container = _open(url, options)
    except av.FFmpegError as error:
        if error.errno == errno.EIO:  # FFmpeg has no error of its own for an unknown host.
            _check_host(url)
        raise
    with container:
        yield container


@contextmanager
def _open_srt(url: str) -> Iterator[InputContainer]:
    """PyAV's FFmpeg is built without SRT, so the ffmpeg program passes the packets on."""
    quoted = url.replace("'", r"'\''")
    pipe = subprocess.PIPE
    with subprocess.Popen(_SRT_RELAY.split(), stdin=pipe, stdout=pipe) as relay:
        assert relay.stdin
        assert relay.stdout
        try:
            with relay.stdin:
                relay.stdin.write(f"file '{quoted}'\n".encode())
            if not _has_data(relay.stdout.fileno()):
                _check_host(url)
                raise TryAgain("SRT gave no video; check the address, streamid and passphrase")
            with _open_pipe(relay.stdout.fileno()) as container:
                yield container
        finally:
            relay.kill()


def _has_data(descriptor: int) -> bool:
    """Waits until the pipe has bytes to read, or has ended without any."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll()[0][1] & select.POLLIN)


def _check_host(url: str) -> None:
    try:
        socket.getaddrinfo(urlsplit(url).hostname, None)
    except (socket.gaierror, UnicodeError):
        raise TryAgain("the host's name is unknown; check the address") from None


def _open(url: str, options: dict[str, str]) -> InputContainer:
    return av.open(url, "r", container_options=_PROBING | options, metadata_errors="replace")
