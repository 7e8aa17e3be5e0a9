import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest

from harness.fixtures import damage
from reelcap.bundles.encoders import MINILM
from reelcap.errors import DeploymentFault
from reelcap.inference import known_answers, local
from reelcap.inference.export_cache import CHECKSUMS_FILE, cached_folder
from reelcap.inference.text_encoder import TextEncoder
from reelcap.settings import RuntimeSettings

WEIGHTS = bytes(range(256))


def write_weights(folder):
    (folder / "part").mkdir()
    (folder / "part/weights").write_bytes(WEIGHTS)


HARMS = {
    "zeroed": lambda folder: damage(folder / "part/weights"),
    "truncated": lambda folder: os.truncate(folder / "part/weights", 9),
    "deleted": lambda folder: shutil.rmtree(folder / "part"),
    "no checksums": lambda folder: (folder / CHECKSUMS_FILE).unlink(),
    "zeroed checksums": lambda folder: damage(folder / CHECKSUMS_FILE),
    "a file in its place": lambda folder: (shutil.rmtree(folder), folder.touch()),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_folder_is_made_once_and_again_if_it_is_damaged(tmp_path, harm):
    fill = Mock(side_effect=write_weights)
    (cached_folder(tmp_path, "a", fill) / ".DS_Store").touch()
    HARMS[harm](cached_folder(tmp_path, "a", fill))
    assert fill.call_count == 1
    assert (cached_folder(tmp_path, "a", fill) / "part/weights").read_bytes() == WEIGHTS


def test_damage_that_cannot_be_mended_is_named(tmp_path):
    damage(cached_folder(tmp_path, "a", write_weights) / "part/weights")
    with pytest.raises(DeploymentFault, match="a is missing or damaged"):
        cached_folder(tmp_path, "a", Mock(side_effect=OSError("read-only")))


def test_a_damaged_tokenizer_is_copied_again(tmp_path):
    def tokens():
        TextEncoder(network := Mock(return_value=1), MINILM, tmp_path)(["a cat"])
        return network.call_args.args[0].tolist()

    expected = tokens()
    damage(next(tmp_path.rglob("tokenizer.json")))
    assert tokens() == expected


def test_an_export_that_is_damaged_before_or_during_use_changes_no_feature(
    bundle, tmp_path, caplog
):
    frames, shared = known_answers.known_frames(bundle.convnet), RuntimeSettings()
    expected = local.load_frame_encoder(bundle.convnet, "cpu", shared)(frames)

    settings = RuntimeSettings(cache_dir=tmp_path)
    running = local.load_frame_encoder(bundle.convnet, "cpu", settings)
    os.truncate(next(tmp_path.rglob("network.bin")), 2**20)
    assert np.array_equal(running(frames), expected)
    damage(next(tmp_path.rglob("network.bin")))
    assert np.array_equal(
        local.load_frame_encoder(bundle.convnet, "cpu", settings)(frames), expected
    )
    assert caplog.text.count("is damaged; preparing it again") == 2
