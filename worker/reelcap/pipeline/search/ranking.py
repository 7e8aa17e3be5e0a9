"""Ranks moments by picture, caption and speech together, and says which of them fit."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from reelcap.bundles.encoders import MINILM
from reelcap.errors import UsageError
from reelcap.messages import SpeechSegment
from reelcap.pipeline.result_files import StoredSegment
from reelcap.pipeline.search.collection import Clip, Results, searchable_clips
from reelcap.pipeline.search.phrases import Mention, PhraseFinder
from reelcap.pipeline.search.relevance import EncodeTexts, Query, Signals
from reelcap.speech.segments import grouped, timed_words

_SPARE_CANDIDATES = 50  # The sentence network reads this many more than were asked for.
# The more segments there are, the better the best wrong one scores, so the bar rises a little.
CALIBRATED_SEGMENTS = 75
_RISE_PER_DOUBLING, _MAX_RISE = 0.3, 1.0


@dataclass(frozen=True)
class Hit:
    score: float | None  # the picture's cosine to the text, if the segment has an embedding
    clip_id: str
    uri: str
    start_seconds: float
    end_seconds: float
    caption: str | None
    speech: str | None  # What is said there, if the text was heard. The times are then the text's.
    relevance: float  # Hits are ranked by it.
    fits: bool  # whether the relevance is above 0


@dataclass(frozen=True)
class _Candidate:
    segment: StoredSegment
    signals: Signals | None
    mention: Mention | None

    @property
    def moment(self) -> tuple[str, str, float]:
        return self.segment.clip_id, self.segment.uri, (self.mention or self.segment).start_seconds


def search(text: str, sources: Iterable[Results], top: int, encode_texts: EncodeTexts) -> list[Hit]:
    """Returns the best hits first, whether they fit or not. It reads once, in constant memory."""
    if top < 1:
        raise UsageError(f"top must be 1 or more, not {top}")
    MINILM.check_readable("query", [text])
    return _Ranking(text, encode_texts).best(searchable_clips(sources), top)


class _Ranking:
    def __init__(self, text: str, encode_texts: EncodeTexts) -> None:
        self._query, self._phrases = Query(text, encode_texts), PhraseFinder(text)
        self._segments = 0

    def best(self, clips: Iterable[Clip], top: int) -> list[Hit]:
        candidates = (candidate for clip in clips for candidate in self._candidates(clip))
        shortlist = self._shortlist(candidates, top + _SPARE_CANDIDATES)
        doublings = math.log2(max(1, self._segments / CALIBRATED_SEGMENTS))
        rise = min(_RISE_PER_DOUBLING * doublings, _MAX_RISE)
        hits = (self._hit(candidate, rise) for candidate in self._with_meanings(shortlist))
        return heapq.nlargest(top, hits, key=lambda hit: hit.relevance)

    def _candidates(self, clip: Clip) -> Iterator[_Candidate]:
        """Where the text is heard, that moment stands for its segment."""
        cuts = [segment.start_seconds for segment in clip[1:]]
        mentions: list[list[Mention]] = [[] for _ in clip]
        for mention in self._phrases.mentions(_speech_of(clip)):
            mentions[bisect_right(cuts, mention.start_seconds)].append(mention)
        for segment, heard in zip(clip, mentions, strict=True):
            is_seen = bool(segment.embedding and segment.embedding_version)
            signals = self._query.signals(segment) if is_seen else None
            self._segments += is_seen
            yield from (_Candidate(segment, signals, mention) for mention in heard)
            if signals and not heard:
                yield _Candidate(segment, signals, None)

    def _shortlist(self, candidates: Iterable[_Candidate], count: int) -> list[_Candidate]:
        """A moment that several files hold counts once."""
        held: dict[object, tuple[float, _Candidate]] = {}

        def best() -> list[tuple[float, _Candidate]]:
            return heapq.nlargest(count, held.values(), key=lambda pair: pair[0])

        for candidate in candidates:
            relevance = self._relevance(candidate)
            if relevance > held.get(candidate.moment, (-math.inf,))[0]:
                held[candidate.moment] = relevance, candidate
            if len(held) > 2 * count:
                held = {pair[1].moment: pair for pair in best()}
        return [candidate for _, candidate in best()]

    def _with_meanings(self, candidates: list[_Candidate]) -> Iterator[_Candidate]:
        meanings = iter(self._query.meanings([each.segment for each in candidates if each.signals]))
        for each in candidates:
            signals = each.signals and each.signals._replace(meaning=next(meanings))
            yield replace(each, signals=signals)

    def _relevance(self, candidate: _Candidate, rise: float = 0) -> float:
        """A picture that fits adds to what is said, and one that does not takes nothing away."""
        segment, signals, mention = candidate.segment, candidate.signals, candidate.mention
        seen = self._query.log_odds(segment, signals) - rise if signals else 0
        return mention.log_odds + max(seen, 0) if mention else seen

    def _hit(self, candidate: _Candidate, rise: float) -> Hit:
        segment, signals, mention = candidate.segment, candidate.signals, candidate.mention
        relevance = round(self._relevance(candidate, rise), 3)
        return Hit(
            score=round(signals.cosine, 4) if signals else None,
            clip_id=segment.clip_id,
            uri=segment.uri,
            start_seconds=(mention or segment).start_seconds,
            end_seconds=(mention or segment).end_seconds,
            caption=segment.caption,
            speech=mention.text if mention else None,
            relevance=relevance,
            fits=relevance > 0,
        )


def _speech_of(clip: Clip) -> Sequence[SpeechSegment]:
    """The transcript of an older result has no times, so it is spread over the whole clip."""
    timed = [said for segment in clip for said in segment.speech_segments]
    if timed or not (text := clip[0].transcript):
        return timed
    return list(grouped(timed_words(text, [], clip[0].start_seconds, clip[-1].end_seconds)))
