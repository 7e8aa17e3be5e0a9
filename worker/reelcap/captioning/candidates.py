"""The ranked sentences of a scene, in the form that is cached."""

from pydantic import BaseModel


class Candidate(BaseModel):
    sentence: str
    score: float  # the rerankers' weighted sum
    confidence: float


class SceneCandidates(BaseModel):
    """One scene, before outside tags have their say."""

    tags: dict[str, float]  # predicted, best first
    candidates: list[Candidate]  # best first
