# A fleet on one machine. Put your cameras in cameras.toml, and in .env two random texts:
# STILLSKIP_FLEET_KEY and STILLSKIP_HTTP_TOKEN. Then: docker compose up --detach --scale daemon=2
#
# On Compose's own network, ONVIF discovery finds nothing, and other machines cannot publish over WHIP, whose video is UDP.
# For those, add the host's network: docker compose --file compose.yaml --file compose.host.yaml up --detach
name: stillskip

x-stillskip: &stillskip
  image: localhost/stillskip
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 20s
  depends_on:
    redis: { condition: service_healthy }
  environment:
    STILLSKIP_REDIS: redis://redis:6379
    STILLSKIP_FLEET: main
    STILLSKIP_FLEET_KEY: ${STILLSKIP_FLEET_KEY:?set it in .env}
    STILLSKIP_HTTP_TOKEN: ${STILLSKIP_HTTP_TOKEN:?set it in .env}
    STILLSKIP_ARCHIVE: /archive

services:
  redis:
    image: valkey/valkey:8
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]
    # Without -e, a server that is still loading would pass.
    healthcheck: { test: [CMD, valkey-cli, -e, ping], interval: 2s, retries: 60 }

  # After an edit of the file: docker compose run --rm apply
  apply:
    <<: *stillskip
    # The only one that builds the image: several builds of one tag would race.
    build: { context: .., dockerfile: Containerfile, target: cpu }
    pull_policy: build
    command: [apply, /etc/stillskip/cameras.toml]
    restart: "no"
    volumes: ["./cameras.toml:/etc/stillskip/cameras.toml:ro"]

  daemon:
    <<: *stillskip
    command: [run, --http, "0.0.0.0:8787"]
    volumes: ["state:/state", "models:/models"]

  worker:
    <<: *stillskip
    command: [watch, --json]
    volumes: ["models:/models", "archive:/archive"]

  archiver:
    <<: *stillskip
    command: [archive, --json]
    volumes: ["models:/models", "archive:/archive"]

  console:
    <<: *stillskip
    command: [serve, --http, "0.0.0.0:8787"]
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["models:/models", "archive:/archive"]

volumes: { redis: {}, state: {}, models: {}, archive: {} }
