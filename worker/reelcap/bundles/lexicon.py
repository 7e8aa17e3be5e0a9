"""How a bundle's words relate to its tags: "dogs" and "dog's" both say the tag "dog"."""

from collections.abc import Mapping, Sequence

import numpy as np

from reelcap.bundles.vocabulary import Vocabulary, join_compounds, split_words

# These are base forms. People caption a voice-over as "a man is talking", with no man in view.
SPEECH = frozenset(
    """talk speak say tell explain describe discuss narrate comment commentate review
    announce""".split()
)
_PLURAL_ENDINGS = [("s", ""), ("es", ""), ("ies", "y")]
_MALE, _FEMALE = {"man", "guy", "boy", "male"}, {"woman", "lady", "girl", "female"}


class Lexicon(Vocabulary):
    def __init__(
        self, words: Sequence[str], base_forms: Mapping[str, str], tags: Sequence[str]
    ) -> None:
        super().__init__(words)
        self.tags, self.base_forms = tags, base_forms
        self._compound_starts = {word.partition(" ")[0] for word in words if " " in word}
        self.tag_ids = {tag: index for index, tag in enumerate(tags)}
        bases = list(map(self.in_base_forms, words))
        self.tag_of_word = np.array([self.tag_ids.get(base, len(tags)) for base in bases])
        self._is_speech = np.array([base in SPEECH for base in bases])
        self._is_to_be = np.array([word in ("is", "are") for word in words])
        self.is_gendered = np.array([[tag in kind for tag in tags] for kind in (_MALE, _FEMALE)])
        self.is_person = self.is_gendered.any(0) | np.isin(tags, ["person", "people"])

    def in_base_forms(self, text: str) -> str:
        return " ".join(map(self._base_form, self.tokens(text.split())))

    def key_of(self, text: str) -> str:
        """Gives all the spellings and forms of a tag or a label one name."""
        return self.in_base_forms(" ".join(split_words(text))) or text

    def tags_in(self, text: str) -> list[str]:
        bases = map(self._base_form, self.tokens(split_words(text)))
        return [base for base in bases if base in self.tag_ids]

    def tokens(self, words: Sequence[str]) -> list[str]:
        """Joins the words of each compound that it knows, such as "parking lot", into one."""
        if self._compound_starts.isdisjoint(words):
            return list(words)
        return join_compounds(
            words, lambda span: span in self._ids or self._base_form(span) != span
        )

    def _base_form(self, word: str) -> str:
        """A user's word may be the plural of a tag that no caption had in the plural."""
        if word in self._ids:
            return self.base_forms.get(word, word)
        singulars = (
            word.removesuffix(end) + new for end, new in _PLURAL_ENDINGS if word.endswith(end)
        )
        return next((singular for singular in singulars if singular in self.tag_ids), word)

    def tag_counts(self, sentences: np.ndarray) -> np.ndarray:
        """(sentences, words) ids -> (sentences, tags): how often each says each tag."""
        counts = np.zeros((len(sentences), len(self.tags) + 1), np.float32)
        np.add.at(counts, (np.arange(len(sentences))[:, None], self.tag_of_word[sentences]), 1)
        return counts[:, :-1]

    def tell_of_speech(self, sentences: np.ndarray) -> np.ndarray:
        """(sentences, words) ids -> (sentences,), bool."""
        return np.asarray(self._is_speech[sentences].any(1))

    def clause_counts(self, sentences: np.ndarray) -> np.ndarray:
        """(sentences, words) ids -> (sentences,): how often each says "is" or "are"."""
        return np.asarray(self._is_to_be[sentences].sum(1))

    def seen_shares(self, captions: np.ndarray) -> np.ndarray:
        """One video's (captions, words) ids -> (tags,): the share of them that say each tag.

        People count only in the captions that are not about speech.
        """
        says = self.tag_counts(captions) > 0
        silent = says[~self.tell_of_speech(captions)]
        of_silent = silent.sum(0) / max(1, len(silent))
        return np.asarray(np.where(self.is_person, of_silent, says.mean(0)))
