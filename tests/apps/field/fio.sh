#!/bin/sh
# Two processes write at random through fio's mmap engine, and then check every block.
set -eu
cd /tmp
job() {
    fio --name mapped --ioengine mmap --size 16M --numjobs 2 --verify crc32c --group_reporting \
        --output-format terse "$@"
}
# The error, and the KiB that were read and written.
job --rw randwrite --fsync 512 | cut -d ';' -f 5,6,47
printf damage | dd of=mapped.1.0 bs=1 seek=5000000 conv=notrunc status=none
job --rw randwrite --verify_only >/dev/null 2>errors || grep -o -m 1 'verify failed at file mapped.1.0' errors
