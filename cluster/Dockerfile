# The image of every node. torch's wheels bring CUDA, so a host needs only NVIDIA's container toolkit and
# driver 580 or later, on a Turing card or newer.
#
#   docker build --file cluster/Dockerfile --tag REGISTRY/hctnet-ray:0.1.0 .
FROM python:3.12-slim-bookworm

# `ray up` reaches workers with ssh and rsync, KubeRay probes with wget, and torch.compile calls g++.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/hctnet-ray
COPY pyproject.toml README.md ./
COPY hctnet_ray hctnet_ray
COPY jobs jobs
# boto3 is for the autoscaler on AWS. The versions are the ranges of pyproject.toml.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir '.[vendor]' boto3 && rm -rf build hctnet_ray ./*.egg-info

USER 1000
# Ray asks cloud metadata addresses who hosts it, unless it finds this file. `ray up` replaces it.
RUN echo '{}' > /home/ray/ray_bootstrap_config.yaml
ENV HOME=/home/ray \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
CMD ["hctnet", "doctor"]
