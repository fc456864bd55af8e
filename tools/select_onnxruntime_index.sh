#!/usr/bin/env bash
# Print the pip index that has onnxruntime-gpu for a Jetson Linux release. ONNXRUNTIME_INDEX overrides it.
# usage: select_onnxruntime_index.sh /etc/nv_tegra_release
set -euo pipefail

if [[ ! -f $1 ]]; then
  echo "This is not a Jetson: $1 is missing. On other Ubuntu machines run tools/install_native.sh." >&2
  exit 2
fi
read -r _ release _ _ revision _ <"$1"
# JetPack 6.0 (R36.2 and R36.3) has CUDA 12.2 and cuDNN 8; the wheel below needs CUDA 12.6 and cuDNN 9.
if [[ $release == R36 && ${revision%%.*} -lt 4 && -z ${ONNXRUNTIME_INDEX:-} ]]; then
  echo "JetPack 6.0 has CUDA 12.2: upgrade to 6.1 or later, or set ONNXRUNTIME_INDEX to an index with a wheel for it." >&2
  exit 2
fi
case "$release" in
  R36) index=https://pypi.jetson-ai-lab.io/jp6/cu126 ;;
  R38 | R39) index=https://pypi.jetson-ai-lab.io/sbsa/cu130 ;;
  *) echo "Jetson Linux $release is not supported: uav_follow needs JetPack 6 or 7." >&2 && exit 2 ;;
esac
echo "${ONNXRUNTIME_INDEX:-$index}"
