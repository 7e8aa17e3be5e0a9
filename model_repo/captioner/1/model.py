from reelcap.inference.triton.models import CaptionerModel


class TritonPythonModel(CaptionerModel):
    pass
