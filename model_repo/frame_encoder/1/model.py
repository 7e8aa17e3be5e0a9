from reelcap.inference.triton_models import FrameEncoderModel


class TritonPythonModel(FrameEncoderModel):
    pass
