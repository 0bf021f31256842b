FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked
RUN deploy/image-root.sh target/release/rehome /image && mkdir /data

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
WORKDIR /data
ENV PATH=/usr/local/bin XDG_DATA_HOME=/data
EXPOSE 50051
ENTRYPOINT ["rehome"]
CMD ["serve"]
