"""What reelcap is timed against. Each captions a list of clips with all the cores.

The first two use reelcap's own tags, beam search and reranking, so that only their way from
a file to its feature differs.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.encoders import CLIP_RESNET, Encoder
from reelcap.captioning.features import Features
from reelcap.captioning.generator import SentenceGenerator
from reelcap.inference.openvino_runtime import EncoderRunner, fastest_float, load_lstm
from reelcap.metrics import timed
from reelcap.settings import CaptionerSettings
from reelcap.util.arrays import unit
from reelcap.util.processes import usable_cores


def _samples(path: Path, stride: int) -> Iterator[av.VideoFrame]:
    with av.open(path) as container:
        yield from islice(container.decode(video=0), 0, None, stride)


def _caption(generator: SentenceGenerator, *features: np.ndarray) -> str:
    pooled = (unit(unit(rows).mean(0, keepdims=True)) for rows in features)
    (scene,) = generator.generate(Features(*pooled))
    return scene.candidates[0].sentence


def _second_features(
    runners: dict[Encoder, Callable], pictures: Sequence[Image.Image]
) -> list[np.ndarray]:
    """Gives the bundle's second network one frame, as reelcap does."""
    middle = pictures[len(pictures) // 2]
    return [run(np.array(middle.resize([e.side] * 2))[None]) for e, run in runners.items()]


class Plain:
    """`to_image` on every sample, and CLIP's ResNet at 224 pixels in torch fp32."""

    def __init__(self, stride: int) -> None:
        import open_clip
        from torchvision import transforms

        from reelcap.inference import torch_runtime
        from reelcap.models.openai_clip import load_clip

        settings = CaptionerSettings()
        bundle = Bundle.load(settings.model)
        self._stride, self._convnet = stride, load_clip(CLIP_RESNET).visual
        self._generator = SentenceGenerator(
            bundle, torch_runtime.load_lstm(bundle, "cpu"), settings
        )
        in_f32 = CaptionerSettings(precision="f32")
        self._second = {
            e: torch_runtime.EncoderRunner(e, "cpu", in_f32) for e in bundle.encoders({})[1:]
        }
        self._prepare = transforms.Compose(
            [
                transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD),
            ]
        )

    def __call__(self, paths: list[Path]) -> list[str]:
        return [self._caption(path) for path in paths]

    def _caption(self, path: Path) -> str:
        import torch

        with timed("decode"):
            images = [frame.to_image() for frame in _samples(path, self._stride)]
            pictures = list(map(self._prepare, images))
        with timed("convnet"):
            batches = torch.stack(pictures).split(4)  # larger batches are slower on a CPU
            features = torch.cat([self._convnet(batch) for batch in batches]).numpy()
            second = _second_features(self._second, images)
        return _caption(self._generator, features, *second)


class Assembly:
    """PyAV scales each sample as it decodes, and OpenVINO encodes them all, clips side by side.

    It is given reelcap's ConvNet at 192 pixels: in bf16 where the CPU has that, else in fp32, since
    plain calibration ruins its int8. With `int8` it gets reelcap's own calibration too.
    """

    def __init__(self, stride: int, int8: bool = False) -> None:
        settings = CaptionerSettings()
        bundle = Bundle.load(settings.model)
        precision = "int8" if int8 else fastest_float()
        self._stride, self._convnet = (
            stride,
            EncoderRunner(CLIP_RESNET, settings.cache_dir, precision),
        )
        seconds = bundle.encoders({})[1:]
        self._second = {e: EncoderRunner(e, settings.cache_dir, precision) for e in seconds}
        self._generator = SentenceGenerator(bundle, load_lstm(bundle, settings), settings)

    def __call__(self, paths: list[Path]) -> list[str]:
        with ThreadPoolExecutor(2 * usable_cores()) as threads:
            return list(threads.map(self._caption, paths))

    def _caption(self, path: Path) -> str:
        scaler, shape = VideoReformatter(), (CLIP_RESNET.side, CLIP_RESNET.side, "rgb24")
        with timed("decode"):
            pictures = [
                scaler.reformat(frame, *shape, interpolation="BICUBIC", threads=1).to_ndarray()
                for frame in _samples(path, self._stride)
            ]
        with timed("convnet"):
            features = self._convnet(np.stack(pictures))
            second = _second_features(self._second, list(map(Image.fromarray, pictures)))
        return _caption(self._generator, features, *second)


class VisionLanguageModel:
    def __init__(self, stride: int) -> None:
        from benchmarks.smolvlm import SmolVlm

        self._model = SmolVlm()

    def __call__(self, paths: list[Path]) -> list[str]:
        return [self._model.caption(path) for path in paths]
