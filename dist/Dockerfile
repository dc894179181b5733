# The published image, from the release's static binaries. The Dockerfile at the top builds from source.
FROM gcr.io/distroless/static-debian12:nonroot
ARG TARGETARCH
COPY ${TARGETARCH}/argoboot /usr/local/bin/argoboot
WORKDIR /config
USER 65532:65532
ENTRYPOINT ["argoboot"]
