# docker build --build-arg PG_MAJOR=18 .                     the postgres image, with both packages
# docker build --target image-volume .                       the extension alone, for CloudNativePG
# docker build --target packages --output DIRECTORY .        the two .deb files

ARG PG_MAJOR=18
ARG DEBIAN=bookworm

FROM rust:1-${DEBIAN} AS rust

FROM postgres:${PG_MAJOR}-${DEBIAN} AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH \
    CARGO_TARGET_DIR=/build/target PG_SUPPORTED_VERSIONS=$PG_MAJOR PG_UPDATECONTROL=yes
WORKDIR /build/source
COPY . .
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates \
    && apt-get build-dep --yes --no-install-recommends ./
RUN dpkg-buildpackage --build=binary --no-sign

FROM scratch AS packages
COPY --from=build /build/*.deb /

FROM build AS volume
RUN make -C extension image-volume DESTDIR=/volume PG_CONFIG=/usr/lib/postgresql/$PG_MAJOR/bin/pg_config

FROM scratch AS image-volume
COPY --from=volume /volume /

FROM postgres:${PG_MAJOR}-${DEBIAN}
RUN --mount=from=packages,target=/packages \
    apt-get update && apt-get install --yes --no-install-recommends /packages/*.deb \
    && rm -r /var/lib/apt/lists/*
