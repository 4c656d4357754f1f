#!/bin/sh
# Usage: run_nvcc.sh [--werror] COMMAND...
#
# Runs nvcc, and keeps what it prints in <object>.log for the test that looks for register spills.
# Everything but ptxas' statistics is shown. With --werror, a warning fails the compilation.

werror=false
if [ "$1" = --werror ]; then
  werror=true
  shift
fi

previous=
for argument; do
  if [ "$previous" = -o ]; then object=$argument; fi
  previous=$argument
done

# Otherwise ccache compares preprocessed text, in which nvcc leaves out what only the host compiles.
CCACHE_DEPEND=1 LC_ALL=C "$@" 2>"${object:?}.log"
status=$?
grep -v -e '^ptxas info' -e '^ *[0-9]* bytes stack frame' "$object.log" >&2

if $werror && [ $status = 0 ] && grep -Eq 'warning( #[0-9]+(-D)?| *):' "$object.log"; then
  echo "nvcc's warnings are errors, because PLAIT_WERROR is on" >&2
  rm -f "$object"
  exit 1
fi
exit $status
