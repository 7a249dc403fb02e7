# The context holds the release's binaries for Linux, as amd64/talforge and arm64/talforge.
FROM docker.io/library/alpine:3
# `diff` runs git, the Image Factory needs the authorities, and maintenance windows name time zones.
RUN apk add --no-cache ca-certificates git tzdata
ARG TARGETARCH
COPY ${TARGETARCH}/talforge /usr/local/bin/talforge
WORKDIR /project
ENTRYPOINT ["talforge"]
