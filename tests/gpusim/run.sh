#!/usr/bin/env bash
# usage: run [--dry] CMD...    Runs CMD on the simulated card. The build puts this beside the libraries.
set -euo pipefail

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
if [[ ${1:-} == --dry ]]; then
  export CUTLINE_GPUSIM_DRY=1
  shift
fi
export LD_LIBRARY_PATH=$here${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} TRITON_LIBCUDA_PATH=$here
# PyTorch finds NVIDIA's libraries by paths of its own, unless ones of the same name are loaded already.
export LD_PRELOAD="libcuda.so.1 libcudart.so.13 libcublasLt.so.13 libcublas.so.13${LD_PRELOAD:+ $LD_PRELOAD}"
exec "$@"
