#!/bin/sh
# Installs the system programs that some tests need, on Debian or Ubuntu. Without one, its tests are skipped.
set -eu
packages="strace postgresql openssl chromium libvulkan1 ocl-icd-libopencl1 pocl-opencl-icd python3-pyarmnn libarmnn-cpuref-backend22"
packages="$packages wine wine64 qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross libgcc-s1-arm64-cross"

if ! dpkg -s $packages >/dev/null 2>&1; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi
