# docker build -t tokenmill-router deploy/router
FROM python:3.11-slim
RUN pip install --no-cache-dir vllm-router==0.1.17
COPY start /usr/local/bin/start-router
USER 10001
ENTRYPOINT ["start-router"]
