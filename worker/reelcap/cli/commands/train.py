import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import CLIP_RESNET, CLIP_VIT, SIGLIP
from reelcap.bundles.method import PAPER_CHANNELS, Channel, Embedding, Method
from reelcap.bundles.storage import check_room_for_bundle
from reelcap.cli import flags, teaching
from reelcap.errors import UsageError
from reelcap.settings import TrainSettings, bundle_folder
from reelcap.training.concepts.tables import ConceptData
from reelcap.training.dataset import Dataset, read_categories
from reelcap.util.display import explain
from reelcap.util.extras import require_extra

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    layouts = "holds clips/ and captions.csv; with --teacher-model or --labels, any videos"
    parser.add_argument("folder", type=Path, metavar="DIR", help=layouts)
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE", help="a new folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a bundle that is there")
    parser.add_argument(
        "--from", dest="base", metavar="BUNDLE", help="fine-tune general, msrvtt or a folder"
    )
    parser.add_argument(
        "--keep-worse", action="store_true", help="save a result that scores below its base"
    )
    parser.add_argument(
        "--held-back",
        metavar="DIR",
        help="clips to score the result on, or `none` (default: a tenth of DIR's, up to 300)",
    )
    usual_epochs = "default: 7 or 8, or 2 or 3 with --from; more if few captions"
    parser.add_argument("--epochs", type=flags.positive_int, help=usual_epochs)
    parser.add_argument("--seed", type=flags.positive_int, default=1, help="default: 1")
    teaching.add_arguments(parser)

    method = parser.add_argument_group("method", "kept in the bundle; not with --from")
    method.add_argument(
        "--channels",
        metavar="A,B",
        help=f"of {', '.join(get_args(Channel))} (default: {','.join(Method().channels)})",
    )
    method.add_argument(
        "--embedding", choices=get_args(Embedding), help="of the tags (default: words)"
    )
    method.add_argument(
        "--as-published",
        action="store_true",
        help="the paper's method: five channels, three tags, word2visualvec and no additions",
    )
    method.add_argument(
        "--categories", type=Path, metavar="CSV", help="clip_id,category, for that channel"
    )
    method.add_argument(
        "--second-feature", action="store_true", help="also learn the second-similarity reranker"
    )
    method.add_argument(
        "--concepts",
        type=Path,
        metavar="CSV",
        help="concept,broader,caption: the method of general",
    )
    method.add_argument(
        "--judgements", type=Path, metavar="CSV", help="verdicts that calibrate --concepts"
    )
    flags.add_settings(parser, TrainSettings)


def run(arguments: argparse.Namespace) -> int:
    require_extra("train", "`reelcap train`")
    settings = flags.given_settings(arguments, TrainSettings)
    method, base = _method(arguments), _base(arguments)
    if arguments.categories and "categories" not in method.channels:
        raise UsageError("--categories needs the channel categories in --channels")

    from reelcap.training.train import Plan, Trainer, score_line

    plan = Plan(
        method,
        base,
        arguments.epochs,
        arguments.seed,
        arguments.second_feature,
        read_categories(arguments.categories) if arguments.categories else {},
        (CLIP_RESNET, SIGLIP if method.concepts else CLIP_VIT),
        keep_worse=arguments.keep_worse,
    )
    if teaching.is_wanted(arguments, settings):
        return teaching.run(arguments, plan, settings)
    dataset, held_back = _datasets(arguments.folder, arguments.held_back, bool(base))
    if arguments.categories and not plan.categories.keys() & dataset.clips.keys():
        raise UsageError(f"no clip_id in {arguments.categories} is that of a clip to train on")
    if has_concepts := (base.manifest.method if base else method).concepts:
        tables = (arguments.concepts, arguments.folder / "labels.csv", arguments.judgements)
        plan = replace(plan, concept_data=ConceptData.load(*tables))
    check_room_for_bundle(arguments.out, arguments.overwrite)

    trainer = Trainer(plan, settings)
    seen, unseen = trainer.read(dataset, held_back)
    trainer.save(bundle := trainer.learn(seen, unseen, arguments.out))
    if not ("fitted_on_clips" in bundle.manifest.training or has_concepts):
        log.info("confidence is not fitted to your clips: that takes 100 new ones held back")
    (print if unseen else log.info)(score_line(bundle))
    return int(trainer.unread_clips > 0)


def _method(arguments: argparse.Namespace) -> Method:
    chosen: dict[str, object] = {}
    if arguments.as_published:
        chosen = {"channels": PAPER_CHANNELS, "embedding": "word2visualvec", "as_published": True}
    if arguments.channels is not None:
        chosen["channels"] = [*dict.fromkeys(arguments.channels.replace(",", " ").split())]
    if arguments.embedding:
        chosen["embedding"] = arguments.embedding
    if arguments.concepts and (chosen or arguments.second_feature):
        raise UsageError("--concepts is a method of its own; leave out the other flags of method")
    if arguments.judgements and not arguments.concepts:
        raise UsageError("--judgements needs --concepts")
    try:
        return Method.model_validate(chosen | {"concepts": bool(arguments.concepts)})
    except ValidationError as error:
        raise UsageError(f"wrong --channels: {explain(error)}") from None


def _base(arguments: argparse.Namespace) -> Bundle | None:
    if arguments.base is None:
        return None
    name = "general" if arguments.base == "shipped" else arguments.base
    base = Bundle.load(Path(bundle_folder(name)))
    if _method(arguments) != Method() or base.manifest.method not in (
        Method(),
        Method(concepts=True),
    ):
        raise UsageError("--from works with the default channels and embedding only")
    if arguments.second_feature and base.manifest.method.concepts:
        raise UsageError("--second-feature needs a base with neighbours, such as msrvtt")
    return base


def _datasets(
    folder: Path, held_back: str | None, is_fine_tuning: bool
) -> tuple[Dataset, Dataset | None]:
    dataset = Dataset.load(folder)
    if held_back is None:
        return dataset.split(is_fine_tuning)
    return dataset, None if held_back == "none" else Dataset.load(Path(held_back))
