# podman build --target cpu -t stillskip .     (or --target cuda; docs/fleet.md has more)
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /state --no-create-home stillskip \
    && install -d -o stillskip -g stillskip /state /models /archive
# The C kernels are found in this cache, which need not be writable.
ENV PATH=/opt/stillskip/bin:$PATH XDG_CACHE_HOME=/opt/stillskip/cache \
    HF_HOME=/models STILLSKIP_STATE_DIR=/state

FROM base AS compilers
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

FROM compilers AS build
# The usual torch brings CUDA's libraries. Name PyTorch's index of CPU builds here to leave those out.
ARG PIP_EXTRA_INDEX_URL
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY daemon /source/daemon
COPY kernels /source/kernels
COPY systemd /source/systemd
RUN python3 -m venv /opt/stillskip \
    && pip install --no-cache-dir --constraint /source/constraints.txt '/source[daemon]'
RUN [ "$(uname -m)" != x86_64 ] || python -c \
    "from stillskip_kernels.x86.build import AVX2, AVX512, library; library(AVX2); library(AVX512)"
RUN python -c "import platform; from stillskip.pipeline.ingest.compiled.library import build; \
    build(avx2=False); build(avx2=platform.machine() == 'x86_64')"

# Triton compiles for the card that it finds, so this one keeps its compiler.
FROM compilers AS cuda
COPY --from=build /opt/stillskip /opt/stillskip
# It fails without a GPU, unless STILLSKIP_DEVICE is set again. GKE mounts the driver in /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video TRITON_CACHE_DIR=/state/triton \
    STILLSKIP_DEVICE=cuda LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001
EXPOSE 8787
ENTRYPOINT ["stillskip"]

FROM base AS cpu
COPY --from=build /opt/stillskip /opt/stillskip
USER 10001
EXPOSE 8787
ENTRYPOINT ["stillskip"]
