# Untested: this file has never been built, as the project's CI has no Docker engine.
#   docker build -t cacheaside . && docker run --rm -p 127.0.0.1:6379:6379 cacheaside

# Redis 8 or later, on Debian: older images do not load modules by themselves.
ARG REDIS_IMAGE=redis:8

# The oldest Debian that those images use, so that the module needs no newer libc than theirs.
FROM rust:1-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libclang-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package cacheaside

FROM ${REDIS_IMAGE}
# The image's entry point loads every executable .so in this directory.
COPY --from=build /src/target/release/libcacheaside.so /usr/local/lib/redis/modules/
# It does so even if the configuration loads them too. This script, which it then runs, drops the repeats.
RUN mv /usr/local/bin/redis-server /usr/local/bin/redis-server.real
COPY packaging/docker-redis-server /usr/local/bin/redis-server
