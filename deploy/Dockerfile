# From the repository's root: docker build -f deploy/Dockerfile -t trimtab .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p trimtab

FROM debian:bookworm-slim
# For registries, modules' outside calls and --events-addr.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/cache/trimtab
# The engine compiles modules by running this file again, so it needs no other program.
COPY --from=build /source/target/release/trimtab /usr/local/bin/trimtab
# The only folder that it writes to.
ENV TRIMTAB_CACHE_DIR=/var/cache/trimtab
USER 65532:65532
EXPOSE 8080 9440 9443
ENTRYPOINT ["/usr/local/bin/trimtab"]
CMD ["run"]
