#!/bin/sh
# Compiles and runs this case with the IREE tools on PATH: ./run.sh [TARGET]
set -eu
cd "$(dirname "$0")"
module=$(mktemp)
trap 'rm -f "$module"' EXIT
case "${1:-vmvx}" in
vmvx)
  data='run_module_io_flags.txt'
  iree-compile model.mlir --iree-hal-target-device=local --iree-hal-local-target-device-backends=vmvx --iree-input-demote-f64-to-f32=false --iree-opt-const-eval=false --iree-opt-const-expr-hoisting=false -o "$module"
  device=local-task ;;
*) echo "the targets are: vmvx" >&2; exit 2 ;;
esac
for flags in $data; do
  echo "with $flags"
  iree-run-module --module="$module" --device="$device" --flagfile="$flags"
done
