# From the repository's root: docker build -f infra/Dockerfile -t ridgeline .
FROM python:3.11-slim
COPY pyproject.toml README.md infra/constraints.txt /src/
COPY agents /src/agents
COPY db /src/db
COPY orchestrator /src/orchestrator
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[postgres]' \
    && useradd --create-home ridgeline && install -d -o ridgeline /data
USER ridgeline
ENV RIDGELINE_HOME=/data
VOLUME /data
ENTRYPOINT ["ridgeline"]
