import argparse
import logging
import tempfile
from pathlib import Path

from reelcap.bundle import MANIFEST_FILE, Bundle
from reelcap.cli import flags
from reelcap.errors import UsageError
from reelcap.settings import TrainSettings
from reelcap.training.dataset import Dataset

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds clips/ and captions.csv")
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE", help="a new folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a bundle that is there")
    parser.add_argument("--epochs", type=flags.positive_int, default=5, help="default: 5")
    parser.add_argument("--seed", type=flags.positive_int, default=1, help="default: 1")
    flags.add_settings(parser, TrainSettings)


def run(arguments: argparse.Namespace) -> int:
    settings = TrainSettings.load(**flags.given_settings(arguments, TrainSettings))
    dataset = Dataset.load(arguments.folder)
    _check_before_long_work(arguments.out, arguments.overwrite)

    from reelcap.training.train import train

    unread = train(dataset, arguments.out, arguments.epochs, arguments.seed, settings)
    version = Bundle.load(arguments.out).version
    log.info("made the bundle %s; use it with REELCAP_MODEL=%s", version, arguments.out)
    return int(unread > 0)


def _check_before_long_work(out: Path, overwrite: bool) -> None:
    if (out / MANIFEST_FILE).exists() and not overwrite:
        raise UsageError(f"{out} already holds a bundle; choose another, or add --overwrite")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from None
