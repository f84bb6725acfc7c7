FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path witness-cli --root /install

FROM debian:bookworm-slim
# The latest certificate authorities are wanted, so their version is not pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --no-create-home --uid 10001 witness \
    && install -d -o witness -m 700 /data /head
COPY --from=build /install/bin/witness /usr/local/bin/witness
COPY deploy/policy.toml /etc/witness/policy.toml
USER 10001
# A witness or a gate keeps its data folder in /data.
# /head holds the state folder. Give it a lasting volume, which is never restored with /data.
ENV XDG_STATE_HOME=/head
VOLUME ["/data", "/head"]
EXPOSE 8930
ENTRYPOINT ["witness"]
CMD ["serve", "--data", "/data", "--listen", "0.0.0.0:8930", "--policy", "/etc/witness/policy.toml"]
