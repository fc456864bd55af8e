#!/usr/bin/env bash
# Build the clone against the system's ROS and OpenCV into .native/, and write .native/setup.bash.
# usage: install_native.sh [PIP_INDEX]   The index has onnxruntime-gpu for this board; without one, the CPU build.
set -eo pipefail
cd "$(dirname "$0")/.."
gpu_index=${1:-}
native_directory=$PWD/.native

distro=$(tools/install_ros.sh)
# shellcheck source=/dev/null
source "/opt/ros/$distro/setup.bash"

# Ubuntu's OpenCV, which cv_bridge also pulls in, would shadow JetPack's.
rosdep_options=()
if /usr/bin/python3 -c 'import cv2' 2>/dev/null; then rosdep_options=(--skip-keys "python3-opencv cv_bridge"); fi
rosdep install --from-paths . --ignore-src -y "${rosdep_options[@]}"

/usr/bin/python3 -m venv --system-site-packages "$native_directory/venv"
python=$native_directory/venv/bin/python
# The system's OpenCV, SciPy and ROS were all compiled against this NumPy.
numpy_requirement="numpy~=$(/usr/bin/python3 -c 'import numpy; print(numpy.__version__)')"
"$python" -m pip install --upgrade pip
if [[ -n $gpu_index ]]; then
  "$python" -m pip install --index-url "$gpu_index" onnxruntime-gpu "$numpy_requirement"
else
  "$python" -m pip install onnxruntime "$numpy_requirement"
fi
# Install only the dependencies: colcon builds the package itself, with its messages.
"$python" -m pip install ".[tools]" "$numpy_requirement"
"$python" -m pip uninstall -y uav-follow

colcon --log-base "$native_directory/log" build --paths . \
  --build-base "$native_directory/build" --install-base "$native_directory/install" \
  --cmake-args -DBUILD_TESTING=OFF "-DPython3_EXECUTABLE=$python"
tools/write_native_setup.sh "$native_directory/install" "$python" >"$native_directory/setup.bash"
