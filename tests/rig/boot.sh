#!/usr/bin/env bash
# boot.sh FOLDER PATH...: becomes systemd, as PID 1 of the new namespaces that it was started in.
# FOLDER has units/, etc/, opt/ and var/. Each PATH is made readable at /opt/lent/N, wherever it lives.
set -eu
folder=$1
shift
mount --make-rprivate /
mount -t tmpfs run /run
mkdir /run/test /run/dev /run/upper /run/work
mount --bind "$folder" /run/test
number=0
for path; do
    mount --bind "$path" "/run/test/opt/lent/$number"
    number=$((number + 1))
done
mount --rbind /run/test/opt /opt
for name in lib cache; do mount --bind "/run/test/var/$name" "/var/$name"; done
cp -a /run/test/etc /run/upper/stillskip
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work etc /etc
mount -t tmpfs -o mode=755 dev /run/dev
for node in null zero full random urandom tty; do cp -a "/dev/$node" /run/dev/; done
mkdir /run/dev/pts /run/dev/shm
ln -s pts/ptmx /run/dev/ptmx
mount --move /run/dev /dev
mount -t devpts -o newinstance devpts /dev/pts
if [ -n "${OTHER_SYSTEM:-}" ]; then mount --bind "$OTHER_SYSTEM/usr" /usr; fi
mount -t tmpfs tmp /tmp
mount -t tmpfs tmp /var/tmp
mount -t cgroup2 cgroup /sys/fs/cgroup
mount --bind /proc/sys /proc/sys
for path in /proc/sys /sys /; do mount -o remount,bind,ro "$path"; done
mount --make-rshared /
exec env -i container=test SYSTEMD_UNIT_PATH=/run/test/units /lib/systemd/systemd --system --unit=test.target --log-target=null
