#!/usr/bin/env bash
# `make jetson`: install natively, download the models, build their TensorRT engines, and check the result.
set -eo pipefail
cd "$(dirname "$0")/.."

index=$(tools/select_onnxruntime_index.sh /etc/nv_tegra_release)
tools/install_native.sh "$index"
# Without lingering, logind deletes this user's Fast DDS segments in /dev/shm at logout (RemoveIPC).
sudo loginctl enable-linger "${SUDO_USER:-$(id -un)}"
# shellcheck source=/dev/null
source .native/setup.bash
uav-follow models get
uav-follow models build
uav-follow bench depth
uav-follow doctor --machine-only
echo "Installed. In each new shell: source $PWD/.native/setup.bash"
