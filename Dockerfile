FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 4766 crewbus \
    && install -d -o crewbus /srv/crewbus/config /srv/crewbus/data /srv/crewbus/home
COPY --from=nats:2.15 /nats-server /usr/local/bin/nats-server
COPY --from=build /source/target/dist/crewbus /usr/local/bin/crewbus
USER crewbus
ENV CREWBUS_HOME=/srv/crewbus/home
ENTRYPOINT ["crewbus"]
