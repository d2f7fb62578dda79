# One image for the scheduler, the workers and the jobs. Build it from the repository's root.
FROM python:3.13-slim
COPY pyproject.toml README.md /src/
COPY distimvh /src/distimvh
RUN pip install --no-cache-dir /src && useradd --create-home --uid 1000 distimvh
USER 1000
WORKDIR /home/distimvh
CMD ["distimvh", "--help"]
