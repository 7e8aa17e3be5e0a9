import json
import shutil

import pytest

from reelcap.bundles import captioner_bundle
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.storage import MANIFEST_FILE, WEIGHTS_FILE
from reelcap.errors import UsageError
from reelcap.settings import SHIPPED


def test_the_shipped_bundles_are_small():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) <= 55_000_000


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (MANIFEST_FILE, b'"format_version":2', b'"format_version":3', "format_version"),
        (MANIFEST_FILE, b"clip-rn50", b"other", "trained on features"),
        (WEIGHTS_FILE, b"data_offsets", b"", "not a whole"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused(bundle, tmp_path, file, old, new, cause):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    (folder / file).write_bytes((folder / file).read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        Bundle.load(folder)


def test_a_version_changes_neither_with_a_new_field_nor_with_line_ends(
    bundle, tmp_path, monkeypatch
):
    class Later(captioner_bundle.Manifest):
        added: int = 7

    monkeypatch.setattr(captioner_bundle, "Manifest", Later)
    manifest = shutil.copytree(bundle.folder, tmp_path / "bundle") / MANIFEST_FILE
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=2), newline="\r\n")
    later = Bundle.load(manifest.parent)
    assert (later.manifest.added, later.version) == (7, bundle.version)
