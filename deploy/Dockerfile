# From the repository's root: docker build -f deploy/Dockerfile -t tokenmill .

FROM debian:12-slim AS build
WORKDIR /source
COPY scripts/install-packages scripts/
RUN scripts/install-packages build
COPY CMakeLists.txt CMakePresets.json Makefile ./
COPY cmake cmake
COPY src src
COPY web web
RUN make build && strip build/release/bin/tokenmill
# The packages that own the libraries it links, so that no second list has to be kept.
RUN ldd build/release/bin/tokenmill | awk '/=>/ { print "*/" $1 }' | xargs dpkg-query --search \
    | cut -d: -f1 | sort -u > runtime-packages
# These are loaded with the first recording.
RUN echo libavformat59 libswresample4 >> runtime-packages

FROM debian:12-slim
# Such as openmpi-bin, for ranks on several hosts.
ARG EXTRA_PACKAGES=""
COPY --from=build /source/runtime-packages /tmp/
RUN apt-get update \
    && xargs apt-get install --yes --no-install-recommends ca-certificates curl $EXTRA_PACKAGES \
       < /tmp/runtime-packages \
    && rm -rf /var/lib/apt/lists/* /tmp/runtime-packages \
    && useradd --uid 10001 --home-dir /data --create-home tokenmill
COPY --from=build /source/build/release/bin/tokenmill /usr/local/bin/
USER 10001
# Downloaded models and packed weights go to /data/.cache.
VOLUME /data
ENV HOME=/data TOKENMILL_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8000/ready"]
ENTRYPOINT ["tokenmill"]
CMD ["serve"]
