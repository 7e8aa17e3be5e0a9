"""The Triton client, the server, and the models that run inside it."""

from pathlib import PurePath

from reelcap.inference.teachers import public_name

PREPARING = "it is preparing"  # A refusal says this while the network that it needs is loading.
NO_BUNDLE = "it does not serve the bundle"  # Every release words this refusal alike.
TEACHER = "teacher"  # It is the name of that model in model_repo/.
CANNOT_LOAD = "it cannot load"


def teacher_name(model: str) -> str:
    """A worker and its server agree on it, though only the server need have a model's folder."""
    return PurePath(model).name if model.startswith(("/", "./")) else public_name(model)
