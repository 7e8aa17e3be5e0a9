"""The Triton client, the server, and the models that run inside it."""

PREPARING = "it is preparing"  # A refusal says this while the network that it needs is loading.
NO_BUNDLE = "it does not serve the bundle"  # Every release words this refusal alike.
TEACHER = "teacher"  # It is the name of that model in model_repo/.
CANNOT_LOAD = "it cannot load"
