"""The sentence network: MiniLM, a six-layer BERT, averaged over its tokens."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from reelcap.encoders import SENTENCE_NETWORK
from reelcap.errors import DeploymentFault

_LAYERS, _HEADS = 6, 12


class SentenceNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        weights = _fetch_weights()
        words, positions, kinds = (
            weights[f"embeddings.{table}_embeddings.weight"]
            for table in ("word", "position", "token_type")
        )
        self.words = nn.Buffer(words)
        self.positions = nn.Buffer(positions + kinds[0])  # a lone text is all of the first kind
        self.norm = _norm(weights, "embeddings")
        self.layers = nn.Sequential(
            *(_Layer(weights, f"encoder.layer.{depth}") for depth in range(_LAYERS))
        )
        self.requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, length) ids, with no padding -> (texts, 384), not normalised."""
        states = functional.embedding(tokens, self.words) + self.positions[: tokens.shape[1]]
        vectors: Tensor = self.layers(self.norm(states)).mean(1)
        return vectors


class _Layer(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            _linear(weights, f"{name}.attention.self.{part}") for part in ("query", "key", "value")
        )
        self.join_heads = _linear(weights, f"{name}.attention.output.dense")
        self.attention_norm = _norm(weights, f"{name}.attention.output")
        self.perceptron = nn.Sequential(
            _linear(weights, f"{name}.intermediate.dense"),
            nn.GELU(),
            _linear(weights, f"{name}.output.dense"),
        )
        self.norm = _norm(weights, f"{name}.output")

    def forward(self, states: Tensor) -> Tensor:
        """(texts, length, width) -> the same."""
        query, key, value = (
            project(states).unflatten(-1, (_HEADS, -1)).transpose(1, 2)
            for project in self.projections
        )
        heads = functional.scaled_dot_product_attention(query, key, value)
        states = self.attention_norm(states + self.join_heads(heads.transpose(1, 2).flatten(2)))
        outputs: Tensor = self.norm(states + self.perceptron(states))
        return outputs


def _linear(weights: dict[str, Tensor], name: str) -> nn.Module:
    outputs, inputs = weights[f"{name}.weight"].shape
    return _filled(nn.Linear(inputs, outputs), weights, name)


def _norm(weights: dict[str, Tensor], name: str) -> nn.Module:
    return _filled(nn.LayerNorm(SENTENCE_NETWORK.width, 1e-12), weights, f"{name}.LayerNorm")


def _filled(module: nn.Module, weights: dict[str, Tensor], name: str) -> nn.Module:
    module.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
    return module


def _fetch_weights() -> dict[str, Tensor]:
    source = SENTENCE_NETWORK.source
    try:
        return load_file(hf_hub_download(source, "model.safetensors"))
    except OSError as error:
        raise DeploymentFault(
            f"cannot fetch {source} from huggingface.co; the first run needs the network"
        ) from error
