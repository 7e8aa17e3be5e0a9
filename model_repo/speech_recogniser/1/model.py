from reelcap.inference.triton_models import SpeechRecogniserModel


class TritonPythonModel(SpeechRecogniserModel):
    pass
