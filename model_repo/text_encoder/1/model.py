from reelcap.inference.triton_models import TextEncoderModel


class TritonPythonModel(TextEncoderModel):
    pass
