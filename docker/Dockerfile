# Two images, for amd64 and arm64. Build from the repository root:
#   docker buildx build -f docker/Dockerfile --platform linux/amd64,linux/arm64 --target feduhd .
# BASE may be any image with Python 3.11 or later and useradd.
ARG BASE=python:3.12-slim
FROM $BASE AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
    FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 \
    HOME=/tmp PATH=/opt/fedsense/venv/bin:$PATH
RUN useradd --uid 10001 --no-create-home fedsense && python -m venv /opt/fedsense/venv
WORKDIR /opt/fedsense

# FedUHD, pooled, diaries and tables: all that needs no PyTorch.
FROM base AS feduhd
RUN --mount=type=bind,target=/source pip install '/source[grpc]'
USER 10001
CMD ["fedsense", "--help"]

# Every method. On amd64, PyPI's PyTorch brings gigabytes of CUDA, so it comes from the CPU index.
FROM base AS torch
RUN pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
RUN --mount=type=bind,target=/source pip install '/source[grpc,torch]'
USER 10001
CMD ["fedsense", "--help"]
