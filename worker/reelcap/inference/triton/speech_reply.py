"""Reads what the speech recogniser answers."""

import json
from typing import Any

from reelcap.inference import Hypotheses


def read_speech(reply: Any) -> Hypotheses:
    return [(text, score) for text, score in json.loads(reply.as_numpy("hypotheses")[0, 0])]
