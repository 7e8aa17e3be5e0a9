# docker build --target TARGET --tag reelcap-TARGET .
# The targets are worker (the default), triton, triton-gpu and watch. It needs BuildKit.
ARG INSTALL="pip install --no-cache-dir --constraint /src/requirements.lock"

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 1000 --create-home reelcap \
    && install --directory --owner reelcap /opt/reelcap /spool /spool/.reelcap
ENV REELCAP_CACHE_DIR=/opt/reelcap/cache HF_HOME=/opt/reelcap/huggingface
ENTRYPOINT ["reelcap"]

# Users are given by number, so that Kubernetes can tell that they are not root.
FROM base AS with-torch
ARG INSTALL
RUN --mount=target=/src $INSTALL '/src[gpu,serve,speech,teacher]'
USER 1000

# Triton's images hold their networks, so that no pod downloads any.
FROM with-torch AS networks
RUN reelcap prepare && reelcap prepare --model msrvtt

# A GPU reads the downloads themselves, and none of OpenVINO's exports.
FROM networks AS gpu-networks
RUN rm -r $REELCAP_CACHE_DIR/networks/*-int8-* $REELCAP_CACHE_DIR/networks/*-f32-*

FROM with-torch AS triton-gpu
COPY --from=gpu-networks --chown=1000 /opt/reelcap /opt/reelcap
# A read-only root cannot download a teacher, so name one with --build-arg TEACHER=NAME.
ARG TEACHER
RUN [ -z "$TEACHER" ] || hf download "$TEACHER" --exclude 'onnx/*'
# GKE mounts the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
CMD ["serve", "--host", "0.0.0.0", "--device", "cuda"]

# Whisper is already converted, so CTranslate2 is all that it needs of the speech extra.
FROM base AS triton
ARG INSTALL
RUN --mount=target=/src $INSTALL '/src[serve]' ctranslate2
COPY --from=networks --chown=1000 /opt/reelcap/cache /opt/reelcap/cache
USER 1000
CMD ["serve", "--host", "0.0.0.0"]

# Only SRT needs the ffmpeg program, which is why the worker's image goes without it.
FROM base AS watch
ARG INSTALL
RUN apt-get update && apt-get install --yes --no-install-recommends ffmpeg \
    && rm -r /var/lib/apt/lists/*
RUN --mount=target=/src $INSTALL /src
USER 1000

# Triton runs a worker's networks, so it has no use for OpenVINO.
FROM base AS worker
ARG INSTALL
RUN --mount=target=/src $INSTALL /src && pip uninstall --yes openvino
# NVIDIA's runtime leaves out NVDEC's library unless it is asked for.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER 1000
CMD ["worker"]
