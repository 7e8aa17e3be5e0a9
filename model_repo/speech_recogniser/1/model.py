from reelcap.inference.triton.models import SpeechRecogniserModel


class TritonPythonModel(SpeechRecogniserModel):
    pass
