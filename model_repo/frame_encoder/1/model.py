from reelcap.inference.triton.models import FrameEncoderModel


class TritonPythonModel(FrameEncoderModel):
    pass
