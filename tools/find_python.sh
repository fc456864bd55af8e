#!/usr/bin/env bash
# Print the path of the interpreter for .venv: a sourced ROS's own, else the version in .python-version.
# If that version is not installed, uv or conda-forge provides it.
# usage: find_python.sh [VERSION]   VERSION overrides both.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${1:-$(<.python-version)}
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/uav_follow/python$version

# usage: select_python CHECK CANDIDATE...   Print the first candidate that runs the code CHECK, and exit.
# Each is executed, because a pyenv shim exists even when its version is not installed or not selected.
select_python() {
  local check=$1 candidate
  shift
  for candidate; do
    if "$candidate" -c "import os, sys; $check; print(os.path.realpath(sys.executable))" 2>/dev/null; then exit 0; fi
  done
}

list_on_path() { type -aP "$@" || true; }

IFS=$'\n'
# shellcheck disable=SC2046
if [[ $# == 0 && -n ${ROS_DISTRO:-} ]]; then
  # rclpy's extension module loads only in the Python that it was compiled for.
  select_python "import rclpy.node; assert sys.prefix == sys.base_prefix" \
    $(list_on_path python3) /usr/bin/python3 $(list_on_path python3.{10..14})
  echo "ROS_DISTRO=$ROS_DISTRO is set, but no Python imports rclpy: source its setup.bash, or unset ROS_DISTRO" >&2
  exit 2
fi

# Debian packages venv and the headers separately from the interpreter.
check="import ensurepip, sysconfig; assert '%d.%d' % sys.version_info[:2] == '$version'"
check+="; os.stat(sysconfig.get_path('include') + '/Python.h'); assert not sysconfig.get_config_var('Py_GIL_DISABLED')"
# shellcheck disable=SC2046
select_python "$check" .venv/bin/python $(list_on_path "python$version" python3) \
  "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"{,.*}/bin/python "$prefix/bin/python"

for installer in $(list_on_path micromamba mamba conda); do
  echo "Setting up: Python $version from conda-forge in $prefix" >&2
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "python=$version" pip >&2 || continue
  select_python "$check" "$prefix/bin/python"
done

# In the clone, .python-version makes every pyenv shim fail if pyenv lacks that version.
cd /
uv=uv
if ! uv --version &>/dev/null; then
  uv=$prefix-uv/bin/uv
  python3 -m venv "$prefix-uv" &>/dev/null && "$prefix-uv/bin/python" -m pip install --quiet uv >&2 || uv=
fi
if [[ -n $uv ]] && "$uv" python install --no-bin "$version" >&2; then
  select_python "$check" "$("$uv" python find --managed-python --system "$version")"
fi
echo "Python $version with venv and headers is missing: install it, uv or micromamba, or run make PYTHON=PATH" >&2
exit 2
