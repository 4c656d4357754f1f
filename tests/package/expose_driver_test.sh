#!/usr/bin/env bash
# Runs the hook of Nix's CUDA shell on a made-up host, laid out as Debian does it.
set -euo pipefail
# shellcheck source=scripts/expose-driver.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/expose-driver.sh"

host=$(mktemp -d)
trap 'rm -r "$host"' EXIT
links="$host/cache folder/driver"

# expect WHAT ACTUAL EXPECTED
expect() {
  [[ $2 == "$3" ]] && return
  echo "$1: got '$2', expected '$3'" >&2
  exit 1
}

install_driver() {
  rm -rf "${host:?}/lib"
  mkdir -p "$host/lib/current"
  touch "$host"/lib/{libc.so.6,libstdc++.so.6,libcudart.so.13,libnvidia-ml.so.1}
  touch "$host"/lib/current/{"libcuda.so.$1",libnvidia-ptxjitcompiler.so.1,libnvidia-nvvm.so.4}
  ln -s "current/libcuda.so.$1" "$host/lib/libcuda.so.1"
}

linked() { find "$links" -type l -printf '%f\n' | LC_ALL=C sort | xargs; }
others="libnvidia-ml.so.1 libnvidia-nvvm.so.4 libnvidia-ptxjitcompiler.so.1"

unset LD_LIBRARY_PATH
expose_driver "$links" <<<"$host/lib" 2>"$host/said"
expect "the message without a driver" "$(cut -d: -f1 "$host/said")" "No NVIDIA driver"
expect "the path without a driver" "${LD_LIBRARY_PATH-unset}" unset

install_driver 570.1
expose_driver "$links" <<<"$host/absent"$'\n'"$host/lib"
expect "the links" "$(linked)" "libcuda.so.1 libcuda.so.570.1 $others"
expect "the path" "$LD_LIBRARY_PATH" "$links"

install_driver 580.2
LD_LIBRARY_PATH=/earlier
expose_driver "$links" <<<"$host/lib"
expect "the links after an upgrade" "$(linked)" "libcuda.so.1 libcuda.so.580.2 $others"
expect "the driver" "$(realpath "$links/libcuda.so.1")" "$(realpath "$host/lib/libcuda.so.1")"
expect "the path with an earlier one" "$LD_LIBRARY_PATH" "$links:/earlier"
