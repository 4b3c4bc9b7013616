# From the repository's root: docker build --file k8s/Dockerfile --tag headrace .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/headrace /usr/local/bin/headrace
ENTRYPOINT ["/usr/local/bin/headrace"]
