# With compose.yaml, this puts the daemons and the console on the host's network, for WHIP and ONVIF discovery. It needs
# Linux and Compose 2.24. Redis, which has no password here, can then be reached by every user of this machine.
x-on-host: &on-host
  network_mode: host
  environment:
    STILLSKIP_REDIS: redis://127.0.0.1:16379

services:
  redis:
    ports: ["127.0.0.1:16379:6379"]

  daemon:
    <<: *on-host
    command: [run, --http, "off"] # the console passes WHIP's offers on

  console:
    <<: *on-host
    command: [serve, --http, "127.0.0.1:8787"]
    ports: !reset []
