# One image for `reelcap serve`, `reelcap worker` and the other commands.
FROM python:3.11-slim-bookworm

COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements.lock '/src[serve,speech]' \
    && useradd --create-home reelcap \
    && install --directory --owner reelcap /home/reelcap/.cache

USER reelcap
ENTRYPOINT ["reelcap"]
