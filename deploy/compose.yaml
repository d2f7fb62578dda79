# Anyone who can reach a Dask scheduler can run code on its workers, so its port is published on loopback only.
x-common: &common
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      PYTHON: "${PYTHON_VERSION:-3.13}"
  image: distimvh
  user: "${USER_ID:-1000}"
  volumes:
    # The same path as on the host, so that the host's commands and the workers name the same files.
    - "${DATA:?set DATA to the absolute path of the data folder}:${DATA}"

services:
  scheduler:
    <<: *common
    command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    ports:
      - "127.0.0.1:8786:8786"
  worker:
    <<: *common
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 1GiB, --no-dashboard]
    depends_on: [scheduler]
    deploy:
      replicas: 2
