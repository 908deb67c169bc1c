# One image for the flow, the scheduler and the workers. From the repository's root:
#
#   docker build -f infra/Dockerfile -t joinbench:cpu .
#   docker build -f infra/Dockerfile -t joinbench:gpu --build-arg EXTRAS=gpu-cu12,ucx-cu12 .
#
# PyPI's UCX cannot use InfiniBand. For that, start from RAPIDS' conda image, with no EXTRAS:
#
#   --build-arg BASE=rapidsai/base:26.10-cuda12-py3.12
#
# The base must have the same Python release as the machine that runs the flow.
ARG BASE=python:3.12-slim
FROM ${BASE}

ARG EXTRAS=
USER root
RUN --mount=type=bind,target=/source \
    python -m pip install --no-cache-dir --constraint /source/constraints.txt \
    "/source[kubernetes,postgres,s3,gcs${EXTRAS:+,$EXTRAS}]"

# The NVIDIA runtime then mounts CUDA's driver library and NVML into pods that were given a GPU.
# GKE mounts them itself, in a folder where the loader does not look.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64 \
    HOME=/tmp \
    USER=joinbench \
    NUMBA_CACHE_DIR=/tmp/numba \
    DO_NOT_TRACK=1
USER 1000:1000
WORKDIR /tmp
CMD ["joinbench", "--help"]
