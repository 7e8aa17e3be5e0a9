"""The plain pipeline: every frame decoded, `to_image`, and torch in fp32 on every sample.

Its tags, beam search and reranking are reelcap's own, with the LSTM in torch.
"""

from pathlib import Path

import av
import open_clip
import torch
from torchvision import transforms

from reelcap.arrays import Features, unit
from reelcap.bundle import Bundle
from reelcap.inference.torch_runtime import load_lstm
from reelcap.models.clip import load_clip
from reelcap.settings import PipelineSettings
from reelcap.writer import Writer


class PlainPipeline:
    def __init__(self) -> None:
        settings = PipelineSettings()
        bundle = Bundle.load(settings.model)
        self._convnet = load_clip().visual
        self._writer = Writer(bundle, load_lstm(bundle, "cpu"), settings)
        self._prepare = transforms.Compose(
            [
                transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD),
            ]
        )

    @torch.inference_mode()
    def caption(self, path: Path) -> str:
        with av.open(path) as container:
            frames = enumerate(container.decode(video=0))
            pictures = [self._prepare(f.to_image()) for index, f in frames if index % 10 == 0]
        batches = torch.stack(pictures).split(4)  # larger batches are slower on a CPU
        features = torch.cat([self._convnet(batch) for batch in batches]).numpy()
        (draft,) = self._writer.draft(Features(unit(unit(features).mean(0, keepdims=True))))
        return draft.candidates[0].sentence
