# docker build -t tokenmill-router deploy/router
FROM python:3.11-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends haproxy \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir vllm-router==0.1.17
COPY start gate.cfg /opt/router/
USER 10001
ENTRYPOINT ["/opt/router/start"]
