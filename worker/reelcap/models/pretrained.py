"""The torch module of each pretrained network."""

from torch import nn

from reelcap.encoders import CONVNET, SECOND_NETWORK, SENTENCE_NETWORK, TEXT_TOWER, Encoder


def load_encoder(encoder: Encoder) -> nn.Module:
    if encoder == SENTENCE_NETWORK:
        from reelcap.models.sentences import SentenceNetwork

        return SentenceNetwork().eval()
    from reelcap.models import clip  # open_clip takes seconds to import

    modules = {
        CONVNET: clip.ConvNet,
        SECOND_NETWORK: clip.SecondNetwork,
        TEXT_TOWER: clip.TextTower,
    }
    module: nn.Module = modules[encoder]()
    return module.eval()
