# docker build --file ops/Dockerfile --tag millrace .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /source
COPY . .
RUN cargo build --locked --release && strip target/release/millrace

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 7420 --user-group --create-home --home-dir /var/lib/millrace millrace
COPY --from=build /source/target/release/millrace /usr/local/bin/millrace
USER 7420:7420
WORKDIR /var/lib/millrace
VOLUME /var/lib/millrace
EXPOSE 7420
ENTRYPOINT ["millrace"]
# The server listens on all addresses here, so it needs MILLRACE_TOKEN.
CMD ["run", "/etc/millrace/app.yaml", "--state", "/var/lib/millrace/state", "--listen", "0.0.0.0:7420"]
