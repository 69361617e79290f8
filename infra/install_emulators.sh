#!/bin/sh
# Installs what `make test-emulated` runs on, inside the checkout. It needs micromamba, a C compiler, and the Vulkan and
# OpenCL loaders from install_test_tools.sh.
set -eu
cd "$(dirname "$0")/.."

if ! command -v micromamba >/dev/null; then
    echo "The emulators come from conda-forge. Install micromamba first." >&2
    exit 2
fi
# A software GPU. Debian 12's own Mesa is too old for WebGPU.
if [ ! -d .lavapipe/share/vulkan ]; then
    micromamba create -q -y -p "$PWD/.lavapipe" -c conda-forge mesa-lavapipe
fi
# llama.cpp, with its Vulkan backend.
if [ ! -x .llamacpp/bin/llama-server ]; then
    micromamba create -q -y -p "$PWD/.llamacpp" -c conda-forge 'llama.cpp=9222=cpu*'
fi
infra/gpu_rig/install
infra/install_nvidia_bindings.sh
infra/systems/install
