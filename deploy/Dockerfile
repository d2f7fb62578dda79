# One image for the scheduler, the workers and the jobs. Build it from the repository's root.
# PYTHON must be the minor release of any driver that runs outside the image.
ARG PYTHON=3.13

# PyMaxflow has no wheel for Linux on Arm or for Python 3.14, so pip may have to compile it.
FROM python:${PYTHON}-slim AS compiler
RUN apt-get update && apt-get install --yes --no-install-recommends g++
COPY pyproject.toml README.md /src/
COPY distimvh /src/distimvh
RUN python -m venv /opt/distimvh && /opt/distimvh/bin/pip install --no-cache-dir /src

FROM python:${PYTHON}-slim
COPY --from=compiler /opt/distimvh /opt/distimvh
ENV PATH=/opt/distimvh/bin:$PATH HOME=/home/distimvh NUMBA_CACHE_DIR=/var/cache/kernels
WORKDIR /home/distimvh
# The container may run under any uid. It must enter its folder, and save kernels if it runs on another model of CPU.
RUN distimvh warm && chmod -R a+rwX "$HOME" "$NUMBA_CACHE_DIR"
USER 1000:1000
CMD ["distimvh", "--help"]
