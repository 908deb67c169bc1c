# One Prefect server and one results database for a team, both on PostgreSQL. In this folder:
#
#   (umask 077; for name in ADMIN PREFECT RESULTS LOGIN; do
#     echo "${name}_PASSWORD=$(openssl rand -hex 24)"; done > .env)
#   docker compose up --detach
#
# Both ports are on loopback. Neither has TLS, so reach them by a tunnel or a proxy, or put
# LISTEN=<an address on a network that you trust> in .env. See docs/guides/nightly.md.
name: joinbench

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${ADMIN_PASSWORD:?}
      PREFECT_PASSWORD: ${PREFECT_PASSWORD:?}
      RESULTS_PASSWORD: ${RESULTS_PASSWORD:?}
    ports: ["${LISTEN:-127.0.0.1}:5432:5432"]
    volumes:
      - data:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      # Over TCP, which the image opens only once the databases have been made.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 60

  prefect:
    build: {context: ../.., dockerfile: infra/Dockerfile}
    restart: unless-stopped
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${PREFECT_PASSWORD:?}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: joinbench:${LOGIN_PASSWORD:?}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports: ["${LISTEN:-127.0.0.1}:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}

volumes:
  data:
