# A server and three devices, with TLS and node keys. docs/fleet.md has the commands.
name: fedsense

x-fedsense: &fedsense
  image: fedsense-${FEDSENSE_IMAGE:-feduhd}
  # The owner of the fleet folder, who alone can read its keys.
  user: ${FEDSENSE_USER:?set FEDSENSE_USER to your uid:gid}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-device: &device
  <<: *fedsense
  pull_policy: never  # the server's service builds the image
  command: [/opt/fedsense/device/start.sh]
  depends_on: [superlink]

services:
  superlink:
    <<: *fedsense
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${FEDSENSE_IMAGE:-feduhd}
    pull_policy: build
    # The SuperExec needs the SuperLink's loopback. In a container of its own it would lose that whenever this
    # one restarted, so both run here, and each is restarted by itself.
    command:
      - sh
      - -c
      - for each in superlink superexec; do while :; do ./start-$$each.sh; sleep 5; done & done; wait
    working_dir: /opt/fedsense/server
    environment:
      FLWR_HOME: /opt/fedsense/server/launcher
    volumes: [./fleet/server:/opt/fedsense/server]
    # No port is published. For devices outside Docker, publish 9092, and never 8000.

  device-1:
    <<: *device
    volumes: [./fleet/devices/device-1:/opt/fedsense/device]

  device-2:
    <<: *device
    volumes: [./fleet/devices/device-2:/opt/fedsense/device]

  device-3:
    <<: *device
    volumes: [./fleet/devices/device-3:/opt/fedsense/device]
