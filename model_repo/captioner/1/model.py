from reelcap.inference.triton_models import CaptionerModel


class TritonPythonModel(CaptionerModel):
    pass
