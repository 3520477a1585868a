# TOKENMILL_API_KEY=... GRAFANA_PASSWORD=... docker compose -f deploy/compose.yaml up --build
name: tokenmill

services:
  tokenmill:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --config, /etc/tokenmill/tokenmill.yaml]
    environment:
      TOKENMILL_API_KEY: ${TOKENMILL_API_KEY:?choose a key for clients}
      HF_TOKEN: ${HF_TOKEN:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - ./tokenmill.yaml:/etc/tokenmill/tokenmill.yaml:ro
      - models:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than shutdown-timeout, so that running requests finish.
    stop_grace_period: 40s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tokenmill.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/tokenmill.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/tokenmill.json:ro
      - grafana:/var/lib/grafana
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  models:
  metrics:
  grafana:
