# All of Refdesk on one host. Secrets come from .env: see docs/deployment.md.
name: refdesk

x-refdesk: &refdesk
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  env_file: .env
  environment:
    DATABASE_URL: postgresql://refdesk:${POSTGRES_PASSWORD:?see docs/deployment.md}@postgres/refdesk
    REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis/0
    KAFKA_BOOTSTRAP_SERVERS: ${KAFKA_BOOTSTRAP_SERVERS:-kafka:9092}
    REFDESK_SECRET_KEY: ${REFDESK_SECRET_KEY:?see docs/deployment.md}
    REFDESK_ENCRYPTION_KEYS: ${REFDESK_ENCRYPTION_KEYS:?see docs/deployment.md}
  volumes:
    - files:/var/lib/refdesk
    # Definitions and certificates.
    - ${REFDESK_CONFIG_DIRECTORY:-./deploy/local}:/etc/refdesk:ro
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
    kafka: { condition: service_healthy }

x-polling: &polling
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 30s

services:
  migrate:
    <<: *refdesk
    command: [migrate, --no-input]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  web:
    <<: *refdesk
    command: [serve, --bind, "0.0.0.0:8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *polling
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  consumer:
    <<: *refdesk
    command: [worker, consumer]

  publisher:
    <<: *refdesk
    command: [worker, publisher]

  tasks:
    <<: *refdesk
    command: [worker, tasks]

  jobs:
    <<: *refdesk
    command: [worker, jobs]

  beat:
    <<: *refdesk
    command: [beat]

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, --max_connections=200, --shared_buffers=512MB, --work_mem=32MB, --max_wal_size=4GB]
    shm_size: 1gb
    environment:
      POSTGRES_USER: refdesk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/deployment.md}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      <<: *polling
      # Over TCP, because the image's first start runs a temporary server on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=refdesk]

  redis:
    image: redis:8
    restart: unless-stopped
    # Nothing is saved: PostgreSQL holds all state.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?see docs/deployment.md}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/deployment.md}
    healthcheck:
      <<: *polling
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *polling
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    secrets: [refdesk_metrics_token]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *polling
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    secrets: [grafana_password]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *polling
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

secrets:
  refdesk_metrics_token: { environment: METRICS_TOKEN }
  grafana_password: { environment: GRAFANA_PASSWORD }

volumes:
  files:
  postgres:
  kafka:
  prometheus:
  grafana:
