# A SuperLink and two SuperNodes, with TLS and node keys. docs/fleet.md has the commands.
name: fedsense

x-fedsense: &fedsense
  image: fedsense-${FEDSENSE_IMAGE:-feduhd}
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: ${FEDSENSE_IMAGE:-feduhd}
  # The owner of the fleet folder, who alone can read its keys.
  user: ${FEDSENSE_USER:?set FEDSENSE_USER to your uid:gid}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  superlink:
    <<: *fedsense
    command: [/opt/fedsense/server/start-superlink.sh]
    working_dir: /opt/fedsense/server
    environment:
      FLWR_HOME: /opt/fedsense/server/launcher
    volumes: [./fleet/server:/opt/fedsense/server]
    # No port is published. For devices outside Docker, publish 9092, and never 8000.

  superexec:
    <<: *fedsense
    command: [/opt/fedsense/server/start-superexec.sh]
    network_mode: service:superlink  # control is on the SuperLink's loopback
    volumes: [./fleet/server:/opt/fedsense/server]

  device-1:
    <<: *fedsense
    command: [/opt/fedsense/device/start.sh]
    depends_on: [superlink]
    volumes: [./fleet/devices/device-1:/opt/fedsense/device]

  device-2:
    <<: *fedsense
    command: [/opt/fedsense/device/start.sh]
    depends_on: [superlink]
    volumes: [./fleet/devices/device-2:/opt/fedsense/device]
