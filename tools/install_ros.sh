#!/usr/bin/env bash
# Install the ROS 2 release for this Ubuntu version, with MAVROS and its geoid, and print the release's name.
set -euo pipefail
exec 3>&1 >&2

# shellcheck source=/dev/null
codename=$(. "${OS_RELEASE_FILE:-/etc/os-release}" && echo "$VERSION_CODENAME")
case "$codename" in
  jammy) distro=humble ;;
  noble) distro=jazzy ;;
  *) echo "uav_follow needs Ubuntu 22.04 (JetPack 6) or 24.04 (JetPack 7), not '$codename'" && exit 2 ;;
esac

run_as_root() { if ((EUID)); then sudo "$@"; else "$@"; fi; }
install_packages() { run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"; }

has_candidate() {
  local name
  for name; do [[ $(LC_ALL=C apt-cache policy "$name") =~ Candidate:\ [0-9] ]] || return 1; done
}

snapshot_date=2026-08-07
add_mavros_snapshot() {
  local keyring=/usr/share/keyrings/ros-snapshots.gpg fingerprint=4B63CF8FDE49746E98FA01DDAD19BAB3CBF125EA gpg_home
  install_packages ca-certificates dirmngr gnupg
  gpg_home=$(mktemp -d)
  gpg --homedir "$gpg_home" --batch --keyserver keyserver.ubuntu.com --recv-keys "$fingerprint"
  gpg --homedir "$gpg_home" --batch --export "$fingerprint" | run_as_root tee "$keyring" >/dev/null
  rm -rf "$gpg_home"
  echo "deb [signed-by=$keyring] http://snapshots.ros.org/humble/$snapshot_date/ubuntu jammy main" |
    run_as_root tee /etc/apt/sources.list.d/mavros-snapshot.list >/dev/null
  # The messages and MAVLink must be of the same build as MAVROS. Everything else stays current.
  printf 'Package: %s\nPin: origin snapshots.ros.org\nPin-Priority: %s\n\n' \
    'ros-humble-mavros* ros-humble-libmavconn ros-humble-mavlink' 1001 '*' 100 |
    run_as_root tee /etc/apt/preferences.d/mavros-snapshot >/dev/null
  run_as_root apt-get update
}

run_as_root apt-get update
if ! apt-cache show "ros-$distro-ros-base" &>/dev/null; then
  install_packages ca-certificates curl
  release=1.2.0
  package=$(mktemp --suffix=.deb)
  curl -fL -o "$package" \
    "https://github.com/ros-infrastructure/ros-apt-source/releases/download/$release/ros2-apt-source_$release.${codename}_all.deb"
  run_as_root dpkg -i "$package"
  rm "$package"
  run_as_root apt-get update
fi
# MAVROS 2.15.1 was published for Humble without its binaries (https://github.com/mavlink/mavros/issues/2293).
if [[ $distro == humble ]] && ! has_candidate ros-humble-mavros ros-humble-mavros-extras; then
  echo "ROS's repository has no ros-humble-mavros; installing it from ROS's snapshot of $snapshot_date"
  add_mavros_snapshot
fi
if ! has_candidate "ros-$distro-mavros" "ros-$distro-mavros-extras"; then
  echo "apt has no ros-$distro-mavros or ros-$distro-mavros-extras; build MAVROS from source" && exit 1
fi
# The camera presets need GStreamer's good (v4l2src, rtspsrc) and bad (h264parse, h265parse) plugins.
install_packages --allow-downgrades "ros-$distro-ros-base" "ros-$distro-mavros" "ros-$distro-mavros-extras" \
  "ros-$distro-mavros-msgs" gstreamer1.0-plugins-{base,good,bad} \
  build-essential python3-colcon-common-extensions python3-rosdep python3-venv wget

# MAVROS does not start without the geoid, and its script reports a failed download with status 0.
run_as_root bash "/opt/ros/$distro/lib/mavros/install_geographiclib_datasets.sh"
if ! compgen -G "/usr/share/GeographicLib/geoids/egm96-5*" >/dev/null &&
  ! compgen -G "/usr/local/share/GeographicLib/geoids/egm96-5*" >/dev/null; then
  echo "The geoid download failed; run: sudo geographiclib-get-geoids egm96-5" && exit 1
fi

[[ -d /etc/ros/rosdep/sources.list.d ]] || run_as_root rosdep init
rosdep update --rosdistro "$distro"
echo "$distro" >&3
