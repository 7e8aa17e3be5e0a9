"""A teacher on a server with OpenAI's chat interface, such as vLLM, llama.cpp or Ollama."""

import base64
import io
import logging
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote
from urllib.request import getproxies_environment, proxy_bypass

import urllib3
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from reelcap.errors import QuestionRefused, TeacherFailed, TeacherTooSlow, UsageError
from reelcap.inference.teachers import MAX_ANSWER_TOKENS, Question, public_name
from reelcap.settings import TeacherSettings
from reelcap.util.display import printable
from reelcap.util.jobs import Job

log = logging.getLogger(__name__)

_PROBE, _LISTING_SECONDS = "Say OK.", 5
_RETRY_SECONDS = 1  # unless the server says when
_MAX_REPLY_BYTES = 4 * 2**20  # A hosted service's list of models fits.
_SHOWN_CHARACTERS = 300


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class _Model(BaseModel):
    id: str


class _Models(BaseModel):
    data: list[_Model]


class _Reply(NamedTuple):
    status: int
    retry_after: str | None
    body: bytes


class ServerTeacher:
    """It follows no redirect, so that frames and the key go to `teacher_url` alone."""

    def __init__(self, settings: TeacherSettings) -> None:
        assert settings.teacher_model
        assert settings.teacher_url
        self._model, self.concurrency = settings.teacher_model, settings.teacher_concurrency
        self.name = public_name(self._model)
        self._url = settings.teacher_url.rstrip("/")
        self._timeout_seconds = settings.teacher_timeout_seconds
        self._key = settings.teacher_key.get_secret_value() if settings.teacher_key else ""
        self._connections = _connections(self._url, self.concurrency)
        self._limits: dict[str, int] = {"max_tokens": MAX_ANSWER_TOKENS, "temperature": 0}

    def check(self) -> None:
        """Also sends a word to answer, since some servers list their models with any key."""
        listing = self._call("/models", None, _LISTING_SECONDS)
        with suppress(ValidationError):
            served = [model.id for model in _Models.model_validate_json(listing.body).data]
            # Servers add to a name, as in "llava:latest" and "models/gemini".
            if served and not any(self._model in each or each in self._model for each in served):
                names = self._shown(", ".join(served))
                raise UsageError(f"{self._url} has no teacher_model {self._model}; it has {names}")
        try:
            try:
                self.answer(Question(_PROBE, ()))
            except QuestionRefused:  # Some servers take no question without a picture.
                self.answer(Question(_PROBE, (_blank_jpeg(),)))
        except (_Misconfigured, QuestionRefused) as error:
            raise UsageError(f"{error} at {self._url}") from None

    def answer(self, question: Question) -> str:
        urls = (f"data:image/jpeg;base64,{_base64(jpeg)}" for jpeg in question.pictures_jpeg)
        content = [
            *({"type": "image_url", "image_url": {"url": url}} for url in urls),
            {"type": "text", "text": question.prompt},
        ]
        text = self._text(self._chat(content))
        if self._key and self._key.lower() in text.lower():
            raise QuestionRefused("the teacher's answer holds teacher_key")
        return text

    def _chat(self, content: list[Any]) -> _Reply:
        seconds = self._timeout_seconds
        request = {"model": self._model, "messages": [{"role": "user", "content": content}]}
        reply = self._call("/chat/completions", request | self._limits, seconds)
        if reply.status == 400 and b"max_completion_tokens" in reply.body:
            # OpenAI's reasoning models take neither limit, and their thoughts count as tokens.
            self._limits = {"max_completion_tokens": 2048}
            reply = self._call("/chat/completions", request | self._limits, seconds)
        return reply

    def _text(self, reply: _Reply) -> str:
        """What the server says of a failure goes to the log alone, since results are passed on."""
        status = f"HTTP {reply.status}"
        if reply.status in (401, 403):
            problem = "refuses teacher_key" if self._key else "needs a teacher_key"
            raise _Misconfigured(f"the teacher {problem} ({status})")
        if reply.status in (404, 405) or 300 <= reply.status < 400:
            advice = "check teacher_model, and that teacher_url ends as /v1 does"
            raise _Misconfigured(f"the teacher was not found ({status}; {advice})")
        if reply.status in (408, 429) or reply.status >= 500:
            problem = "is rate-limited" if reply.status == 429 else "failed"
            raise TeacherFailed(f"the teacher {problem} ({status})", _retry_seconds(reply))
        if reply.status != 200:
            said = self._shown(reply.body.decode(errors="replace"))
            log.info("the teacher refused a question with %s: %s", status, said)
            raise QuestionRefused(f"the teacher refused the question ({status})")
        try:
            return _Completion.model_validate_json(reply.body).choices[0].message.content or ""
        except ValidationError:
            raise QuestionRefused("the teacher's reply is no chat completion") from None

    def _call(self, path: str, request: object, seconds: float) -> _Reply:
        """The exchange has a thread of its own, since a socket's timeout bounds only each read."""
        try:
            return Job(lambda _: self._exchange(path, request, seconds)).outcome.result(seconds)
        except urllib3.exceptions.NewConnectionError:
            raise TeacherFailed("the teacher cannot be reached", _RETRY_SECONDS) from None
        except (TimeoutError, urllib3.exceptions.TimeoutError):
            raise TeacherTooSlow(seconds) from None
        except urllib3.exceptions.SSLError:
            raise TeacherFailed("TLS with the teacher failed; check its certificate") from None
        except urllib3.exceptions.HTTPError:
            raise TeacherFailed("the connection to the teacher broke", _RETRY_SECONDS) from None

    def _exchange(self, path: str, request: object, seconds: float) -> _Reply:
        with self._connections.request(
            "GET" if request is None else "POST",
            self._url + path,
            json=request,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=seconds,
            retries=False,
            redirect=False,
            preload_content=False,
        ) as response:
            body = response.read(_MAX_REPLY_BYTES)
            return _Reply(response.status, response.headers.get("Retry-After"), body)

    def _shown(self, text: str) -> str:
        safe = text.replace(self._key, "***") if self._key else text
        return printable(safe[:_SHOWN_CHARACTERS])


class _Misconfigured(TeacherFailed):
    """At the start this is the user's error. Later the server has changed, and may change back."""


def _connections(url: str, size: int) -> urllib3.PoolManager:
    """Only https goes through a proxy, which then sees neither the frames nor the key."""
    proxy, target = getproxies_environment().get("https"), urllib3.util.parse_url(url)
    if not proxy or target.scheme != "https" or proxy_bypass(str(target.netloc)):
        return urllib3.PoolManager(maxsize=size)
    via = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=via.auth and unquote(via.auth))
    return urllib3.ProxyManager(via.url, proxy_headers=login, maxsize=size)


def _retry_seconds(reply: _Reply) -> float:
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(reply.retry_after or "")
    return _RETRY_SECONDS


def _blank_jpeg() -> bytes:
    Image.new("RGB", (64, 64)).save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
