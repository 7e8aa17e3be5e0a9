import argparse
import logging

from reelcap.cli import flags
from reelcap.settings import SHIPPED_BUNDLES, PrepareSettings

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_settings(parser, PrepareSettings)


def run(arguments: argparse.Namespace) -> int:
    from reelcap.bundles.captioner_bundle import Bundle
    from reelcap.bundles.encoders import MINILM
    from reelcap.inference import local, whisper

    settings = flags.given_settings(arguments, PrepareSettings)
    bundle = Bundle.load(settings.model)
    shipped = (
        Bundle.load(folder) for folder in SHIPPED_BUNDLES.values() if folder != bundle.folder
    )
    for each in (bundle, *shipped):  # Triton serves the shipped ones too.
        local.load_lstm(each, settings.device, settings)
    towers = [bundle.convnet.require_text_tower(), bundle.label_tower, MINILM]
    for encoder in dict.fromkeys([bundle.convnet, bundle.second_network, *towers]):
        local.LocalEncoders(settings.device, settings).network(encoder).get()
        print(f"{encoder.version} is ready: {encoder.weights.repository}", flush=True)
    if whisper.is_installed():
        local.load_recogniser(settings.speech_model, settings.device, settings)
        print(f"speech_recogniser is ready: {settings.speech_model}")
    else:
        log.info("left out speech recognition, since the speech extra is not installed")
    return 0
