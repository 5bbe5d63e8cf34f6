#!/bin/sh
# The HPC Challenge on two processes of Open MPI, which talk through shared memory.
set -eu
cp "$(dirname "$0")/hpccinf.txt" /tmp
cd /tmp
mpirun.openmpi -np 2 hpcc
grep -E '^(Success|CommWorldProcs|HPL_N|PTRANS_residual|MPIRandomAccess(_LCG)?_Errors)=' hpccoutf.txt
grep -c 'Solution Validates' hpccoutf.txt
grep -c FAILED hpccoutf.txt || true
