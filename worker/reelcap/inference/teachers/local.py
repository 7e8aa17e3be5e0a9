"""A teacher from Hugging Face, run by transformers in this process."""

import io
import logging
import threading

import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image

from reelcap.errors import TeacherFailed, UsageError
from reelcap.inference.teachers import MAX_ANSWER_TOKENS, Question, public_name

log = logging.getLogger(__name__)


class LocalTeacher:
    """It loads at once, and raises `UsageError` if the model is wrong."""

    concurrency = 1

    def __init__(self, source: str, device: str) -> None:
        """`source` is a name on Hugging Face, or a folder with the same files."""
        self.name, self._lock = public_name(source), threading.Lock()
        log.info("loading the teacher %s; the first time, this needs a download", self.name)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(
                source, trust_remote_code=False
            )
            self._model = transformers.AutoModelForImageTextToText.from_pretrained(
                source, dtype=_fastest_float(device), use_safetensors=True, trust_remote_code=False
            ).to(device)
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            if isinstance(missing := error.__cause__, LocalEntryNotFoundError):
                reply = getattr(missing.__cause__, "response", None)
                if reply is None or reply.status_code >= 429:
                    raise TeacherFailed(f"cannot download the teacher {source}: {cause}") from None
                cause = f"the hub refuses that name (HTTP {reply.status_code})"
            raise UsageError(f"cannot load the teacher_model {source}: {cause}") from None
        if not getattr(self._processor, "chat_template", None):
            raise UsageError(f"the teacher_model {source} is no chat model: it has no template")
        # Some processors would also cut each frame into 16 tiles, at 17 times the cost.
        self._processor.image_processor.do_image_splitting = False

    def check(self) -> None:
        """Loading has checked it."""

    def answer(self, question: Question) -> str:
        pictures = [Image.open(io.BytesIO(jpeg)) for jpeg in question.pictures_jpeg]
        content = [
            *({"type": "image"} for _ in pictures),
            {"type": "text", "text": question.prompt},
        ]
        try:
            with self._lock, torch.inference_mode():
                prompt = self._processor.apply_chat_template(
                    [{"role": "user", "content": content}], add_generation_prompt=True
                )
                inputs = self._processor(text=prompt, images=[pictures], return_tensors="pt")
                tokens = self._model.generate(
                    **inputs.to(self._model.device, self._model.dtype),
                    do_sample=False,
                    max_new_tokens=MAX_ANSWER_TOKENS,
                )
        except (RuntimeError, ValueError) as error:  # The first is also for a GPU's memory.
            cause = str(error).partition("\n")[0]
            raise TeacherFailed(f"the teacher failed: {cause}") from None
        written = tokens[0, inputs["input_ids"].shape[1] :]
        return str(self._processor.decode(written, skip_special_tokens=True))


def _fastest_float(device: str) -> torch.dtype:
    """A CPU that has to emulate bfloat16 is many times slower with it."""
    is_native = device != "cpu" or torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32
