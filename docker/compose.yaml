# On a Jetson:   JETPACK=6 docker compose -f docker/compose.yaml up follow
# On a desktop:  docker compose -f docker/compose.yaml up gazebo
name: uav_follow

x-common: &common
  # DDS discovery uses the host's network.
  network_mode: host
  # Frames are transported through /dev/shm. Docker's default of 64 MB would drop them.
  ipc: host
  # Fast DDS segments are writable only by their owner, so the host's tools must be the same user.
  user: ${HOST_UID:-1000}:${HOST_GID:-1000}
  group_add: [dialout, video]
  # ros2 launch shuts down cleanly only on this signal, and the controller then sends its stop.
  stop_signal: SIGINT
  stop_grace_period: 15s

services:
  follow:
    <<: *common
    build:
      context: ..
      dockerfile: docker/Dockerfile.jetpack${JETPACK:-6}
    runtime: nvidia
    restart: unless-stopped
    environment:
      NVIDIA_DRIVER_CAPABILITIES: all
      NVIDIA_VISIBLE_DEVICES: all
      XDG_CACHE_HOME: /data/cache
      XDG_CONFIG_HOME: /data/config
      XDG_DATA_HOME: /data/share
      XDG_STATE_HOME: /data/state
    devices:
      - ${CAMERA_DEVICE:-/dev/video0}
      - ${FCU_DEVICE:-/dev/ttyTHS1}
    volumes:
      - ../config:/config:ro
      # Models, engines and recordings.
      - data:/data
      # The Argus daemon's socket, for CSI cameras.
      - /tmp/argus_socket:/tmp/argus_socket
    command:
      - ros2
      - launch
      - uav_follow
      - follow.launch.py
      - params_file:=/config/${PARAMS_FILE:-follow.yaml}
      - fcu_url:=serial://${FCU_DEVICE:-/dev/ttyTHS1}:${FCU_BAUD:-921600}

  gazebo:
    <<: *common
    build:
      context: ..
      dockerfile: docker/Dockerfile.desktop
    environment:
      - DISPLAY
    volumes:
      - /tmp/.X11-unix:/tmp/.X11-unix:ro

volumes:
  data:
