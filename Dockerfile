FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/argoboot /usr/local/bin/argoboot
WORKDIR /config
USER 65532:65532
ENTRYPOINT ["argoboot"]
