#!/usr/bin/env bash
# Print the setup.bash of a native install.
# usage: write_native_setup.sh COLCON_INSTALL_DIRECTORY VENV_PYTHON
set -euo pipefail

printf 'source %q\n' "$1/setup.bash"
# `ros2 launch` runs on the system's Python, and imports rosbags and rasterio to validate its arguments.
site_packages=$("$2" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
# shellcheck disable=SC2016
printf 'export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}%q\n' "$site_packages"
