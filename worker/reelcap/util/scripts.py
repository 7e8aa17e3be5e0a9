"""The writing systems of a text."""

import unicodedata
from collections import Counter

LATIN = "Latin"

_SHARED = dict.fromkeys(["Cjk", "Hiragana", "Katakana"], "Chinese or Japanese")


def letters_by_script(text: str) -> Counter[str]:
    """Counts the letters of each script. A letter's Unicode name starts with that of its script."""
    counts = Counter[str]()
    for char, count in Counter(unicodedata.normalize("NFKC", text)).items():
        if char.isalpha() and unicodedata.category(char) != "Lm":  # Many scripts share modifiers.
            script = unicodedata.name(char, "another").split()[0].title()
            counts[_SHARED.get(script, script)] += count
    return counts
