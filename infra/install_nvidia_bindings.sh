#!/bin/sh
# Installs NVIDIA's Python bindings into .nvidia/, for checking the tests' stand-ins against their signatures.
# TensorRT's own libraries are gigabytes and need a GPU, so empty ones take their place: enough to import, not to run.
set -eu
cd "$(dirname "$0")/.."
python=.venv/bin/python

install() {
    folder=.nvidia/$1
    [ -f "$folder/installed" ] && return
    $python -m pip install -q --upgrade --only-binary :all: --no-deps --target "$folder" $2
    for module in "$folder"/tensorrt*_bindings/tensorrt*.so; do
        [ -f "$module" ] || continue
        nm -D --undefined-only "$module" | awk '$2 ~ /^(create.*_INTERNAL|get[A-Z]|initLib)/ { print "void " $2 "(void) {}" }' > "$folder/empty.c"
        for library in $(objdump -p "$module" | awk '/NEEDED.*lib(nv|tensorrt)/ { print $2 }'); do
            cc -shared -fPIC -o "$folder/$library" "$folder/empty.c"
        done
    done
    touch "$folder/installed"
}

install tensorrt-10 tensorrt-cu12-bindings==10.3.0
install tensorrt-11 tensorrt-cu13-bindings==11.4.0.106
install tensorrt-rtx tensorrt-rtx-cu13-bindings==1.7.1.116
install cuda "cuda-bindings==13.5.1 cuda-pathfinder==1.10.2"
