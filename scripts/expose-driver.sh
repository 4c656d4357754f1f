# shellcheck shell=bash
# Lets programs that Nix built use the NVIDIA driver of a host that is not NixOS.
#
# The driver's libraries must be those of the running kernel, so they come from the host. Only they
# are linked into a folder: the rest of the host's would replace Nix's C library.

# The folders that may hold the driver, one on each line, the likeliest first.
host_driver_folders() {
  echo /run/opengl-driver/lib
  echo /usr/lib/wsl/lib
  /sbin/ldconfig -p 2>/dev/null |
    sed -En 's,^\s*libcuda\.so\.1 \(.*64.*\) => (.*)/libcuda\.so\.1$,\1,p'
  printf '%s\n' /usr/local/nvidia/lib64 "/usr/lib/$(uname -m)-linux-gnu" /usr/lib64 /usr/lib
}

# expose_driver LINKS: links the driver from the first of the folders on standard input that has
# it into the folder LINKS, and puts that on LD_LIBRARY_PATH.
expose_driver() {
  local links=$1 folder real
  while read -r folder; do
    [[ -e $folder/libcuda.so.1 ]] || continue
    # Debian keeps some of the libraries only where its links lead.
    real=$(dirname "$(realpath "$folder/libcuda.so.1")")
    mkdir -p "$links"
    find "$links" -xtype l -delete
    # libnvidia-* includes ml, ptxjitcompiler, nvvm and gpucomp, which libcuda loads by name.
    find "$real/" "$folder/" -maxdepth 1 ! -xtype l \( -name 'libcuda.so*' -o -name libdxcore.so \
      -o -name 'libcudadebugger.so*' -o -name 'libnvidia-*.so*' \) \
      -exec ln --symbolic --force --target-directory "$links" {} \;
    export LD_LIBRARY_PATH=$links${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    return
  done
  echo "No NVIDIA driver: CUDA code will build, and run only on the tests' emulator." >&2
}
