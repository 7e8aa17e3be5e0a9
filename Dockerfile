# One image for `reelcap serve`, `reelcap worker` and the other commands.
FROM python:3.11-slim-bookworm

COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements.lock '/src[serve,speech]' \
    && useradd --uid 1000 --create-home reelcap \
    && install --directory --owner reelcap /home/reelcap/.cache /spool /spool/.reelcap

# By number, so that Kubernetes can tell that it is not root.
USER 1000
ENTRYPOINT ["reelcap"]
