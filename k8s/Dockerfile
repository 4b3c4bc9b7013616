# From the repository's root:
#   docker build --file k8s/Dockerfile --tag headrace:0.1.0 .
#   docker build --file k8s/Dockerfile --target python --tag headrace:0.1.0-python .

# UDFs are pickled, so this must be the minor version that submits them.
ARG PYTHON_VERSION=3.11

FROM rust:1.95-bookworm AS build
# The etcd and Spark Connect crates run protoc, and import its standard definitions.
RUN apt-get update && apt-get install --yes --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /src
COPY . .
RUN cargo build --locked --release && strip target/release/headrace

# For executors that run Python UDFs, and for submitting Python programs.
FROM python:${PYTHON_VERSION}-slim-bookworm AS python
ARG PYTHON_PACKAGES="pyspark-client==4.3.0"
RUN pip install --no-cache-dir ${PYTHON_PACKAGES} && useradd --uid 65532 --create-home nonroot
COPY --from=build /src/target/release/headrace /usr/local/bin/headrace
USER 65532:65532
WORKDIR /home/nonroot
ENTRYPOINT ["/usr/local/bin/headrace"]

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/headrace /usr/local/bin/headrace
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/headrace"]
