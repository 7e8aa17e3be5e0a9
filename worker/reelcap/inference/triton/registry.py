"""The bundles that one Triton serves side by side, so that workers can upgrade one by one."""

import time
from dataclasses import dataclass
from pathlib import Path

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.method import BeamSearch
from reelcap.bundles.storage import MANIFEST_FILE
from reelcap.errors import DeploymentFault, ReelcapError
from reelcap.inference.known_answers import NOTHING_BARRED, KnownSentence
from reelcap.inference.local import load_lstm
from reelcap.inference.triton import NO_BUNDLE
from reelcap.settings import SHIPPED_BUNDLES
from reelcap.settings.services import ServeSettings
from reelcap.util.jobs import Job

_RESCAN_SECONDS = 10


@dataclass(frozen=True)
class LoadedBundle:
    beam_search: BeamSearch
    context_width: int
    known_sentence: KnownSentence


class BundleRegistry:
    def __init__(self, device: str, settings: ServeSettings) -> None:
        self._device, self._settings = device, settings
        self._loaded: dict[str, LoadedBundle] = {}
        self._scan: Job[None] | None = None
        self._scanned_at, self._problems = 0.0, ""
        self.default_version = self._add(settings.model)
        for folder in SHIPPED_BUNDLES.values():  # Workers of the last release ask for its default.
            self._add(folder)
        self._add_stored()

    @property
    def versions(self) -> list[str]:
        return list(self._loaded)

    def get(self, version: str) -> LoadedBundle:
        """A new bundle loads in the background, so that other workers are not kept waiting."""
        if version in self._loaded:
            return self._loaded[version]
        is_stale = time.monotonic() > self._scanned_at + _RESCAN_SECONDS
        if self._settings.model_store and is_stale:
            if self._scan is None or self._scan.outcome.done():
                self._scan = Job(lambda _: self._add_stored())
            raise DeploymentFault(f"it is looking for the bundle {version} in its model store")
        raise DeploymentFault(
            f"{NO_BUNDLE} {version}; give it that as REELCAP_MODEL, "
            f"or put it in its REELCAP_MODEL_STORE{self._problems}"
        )

    def _add_stored(self) -> None:
        store, problems = self._settings.model_store, ""
        for manifest in sorted(store.glob(f"*/{MANIFEST_FILE}")) if store else []:
            try:
                self._add(manifest.parent)
            except ReelcapError as error:
                problems += f"; {error}"
        self._scanned_at, self._problems = time.monotonic(), problems

    def _add(self, folder: Path) -> str:
        bundle = Bundle.load(folder)
        if bundle.version not in self._loaded:
            search = load_lstm(bundle, self._device, self._settings, check=False)
            known = KnownSentence(bundle)
            known.check(search(known.contexts, NOTHING_BARRED))
            self._loaded[bundle.version] = LoadedBundle(search, bundle.context_width, known)
        return bundle.version
