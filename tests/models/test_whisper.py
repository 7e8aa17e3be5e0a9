import json

import pytest
from transformers import WhisperConfig


@pytest.mark.parametrize(
    ("decoder_layers", "generation", "can_translate"),
    [(32, {}, True), (4, {}, False), (2, {}, False), (32, {"task": "transcribe"}, False)],
    ids=["large", "turbo", "distilled", "fine-tuned"],
)
def test_a_whisper_that_cannot_translate_is_known(
    tmp_path, decoder_layers, generation, can_translate
):
    whisper = pytest.importorskip("reelcap.models.whisper")
    WhisperConfig(encoder_layers=32, decoder_layers=decoder_layers).save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    assert whisper._can_translate(str(tmp_path)) == can_translate
