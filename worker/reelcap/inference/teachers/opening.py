"""Chooses a command's teacher, which unlike a worker's may run in its own process."""

from reelcap.inference.teachers import Teacher
from reelcap.settings import TeacherSettings
from reelcap.util.extras import require_extra


def open_teacher(settings: TeacherSettings, device: str = "cpu") -> Teacher | None:
    """Returns the server at `teacher_url`, or else the model in this process, if one is named."""
    if settings.teacher_model is None:
        return None
    if settings.teacher_url:
        from reelcap.inference.teachers.server import ServerTeacher

        return ServerTeacher(settings)
    require_extra("teacher", "a teacher_model without teacher_url")
    from reelcap.inference.teachers.local import LocalTeacher

    return LocalTeacher(settings.teacher_model, device)
