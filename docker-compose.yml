# A server on Postgres, reachable from this machine alone. Its two secrets come from .env:
#
#   (umask 077; printf 'POSTGRES_PASSWORD=%s\nADMIN_TOKEN=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env)
#   docker compose up --wait
name: rehome

services:
  rehome:
    build: .
    environment:
      REHOME_LISTEN: 0.0.0.0:50051
      REHOME_ACCESS: /access.yaml
      # The port is published on loopback only.
      REHOME_ALLOW_PLAINTEXT: "true"
      REHOME_DATABASE: postgres://rehome@postgres/rehome
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, as the top of docker-compose.yml shows}
    configs:
      - {source: access, target: /access.yaml}
    ports:
      - 127.0.0.1:50051:50051
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, rehome, health, --server, "127.0.0.1:50051"]
      interval: 5s
      start_period: 30s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: rehome
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the first start runs a temporary server on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rehome]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

configs:
  access:
    content: |
      callers:
        - name: admin
          tokens: ["${ADMIN_TOKEN:?set it in .env, as the top of docker-compose.yml shows}"]
          grants: [{role: administrator, clusters: ["*"]}]

volumes:
  database:
