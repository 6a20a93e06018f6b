#!/usr/bin/env bash
# Builds rlvr for an NVIDIA GPU. The machine that builds needs the CUDA toolkit, but no GPU.
set -euo pipefail

usage() {
    cat <<'END'
Usage: scripts/build_cuda.sh [--profile NAME] [--clippy] [-- CARGO_ARGUMENT...]

  --profile NAME   cargo's profile; release by default
  --clippy         lint the CUDA build instead of linking it

  CUDA_HOME          the toolkit; by default the one whose nvcc is on PATH, or /usr/local/cuda
  CUDA_COMPUTE_CAP   the GPU to build for, as 80 for an A100; by default this machine's, or 90 (H100) without one
  CARGO_TARGET_DIR   target/cuda by default, so that the CPU build stays as it is

Example:
  CUDA_COMPUTE_CAP=89 scripts/build_cuda.sh
END
}

refuse() {
    echo "error: $1" >&2
    exit 2
}

profile=release
clippy=false
while (($#)); do
    case $1 in
        --profile) profile=${2-} && shift 2 || refuse "--profile needs a name, such as dev" ;;
        --clippy) clippy=true && shift ;;
        -h | --help) usage && exit ;;
        --) shift && break ;;
        *) usage >&2 && refuse "unknown argument $1" ;;
    esac
done

nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
toolkit=${CUDA_HOME:-$(dirname "$(dirname "$nvcc")")}
[[ -x $toolkit/bin/nvcc ]] || refuse "there is no $toolkit/bin/nvcc; install the CUDA toolkit (docs/cuda.md), or set CUDA_HOME"
toolkit=$(cd "$toolkit" && pwd)
# NVIDIA's installer and conda both keep headers and libraries here.
files=$toolkit/targets/$(uname -m)-linux
[[ -d $files ]] || files=$toolkit

if [[ -z ${CUDA_COMPUTE_CAP-} ]]; then
    found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null | head -n 1 | tr -d .) || found=
    CUDA_COMPUTE_CAP=${found:-90}
fi
[[ $CUDA_COMPUTE_CAP =~ ^[0-9]+$ ]] && ((CUDA_COMPUTE_CAP >= 80)) ||
    refuse "CUDA_COMPUTE_CAP is $CUDA_COMPUTE_CAP, but bf16 needs a whole number from 80 (Ampere) on"

cd "$(dirname "$0")/.."
export CUDA_COMPUTE_CAP CUDA_HOME=$files CUDA_ROOT=$files CUDA_PATH=$files
# nvcc is named outright and its folder goes last, because conda's also holds a C compiler of its own.
export NVCC=${NVCC:-$toolkit/bin/nvcc} NVCC_CCBIN=${NVCC_CCBIN:-$(command -v g++)} PATH=$PATH:$toolkit/bin
# The stubs stand in for the driver's library while linking.
export LIBRARY_PATH=$files/lib:$files/lib/stubs:$toolkit/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target/cuda}

if $clippy; then
    exec cargo clippy --workspace --features cuda --profile "$profile" "$@" -- -D warnings
fi
cargo build --workspace --features cuda --profile "$profile" "$@"
echo "built $CARGO_TARGET_DIR/${profile/#dev/debug}/rlvr for compute capability $CUDA_COMPUTE_CAP"
echo "where CUDA's libraries are not installed system-wide, start it with LD_LIBRARY_PATH=$files/lib"
