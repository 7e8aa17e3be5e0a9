from reelcap.inference.triton.models import TextEncoderModel


class TritonPythonModel(TextEncoderModel):
    pass
