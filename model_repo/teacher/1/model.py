from reelcap.inference.triton.teacher_model import TeacherModel


class TritonPythonModel(TeacherModel):
    pass
