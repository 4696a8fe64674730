#!/bin/bash
# Process 1 of a host: host.sh NAME ADDRESS DIRECTORY...
#
# Builds the host's file system, with each DIRECTORY of the machine read-only at its own path, starts
# sshd, and prints its process id as the machine knows it. It then lives until standard input closes;
# when it ends, the kernel ends everything else on the host.
set -euo pipefail
name=$1 address=$2
shift 2
umask 022

read -r outer_pid _ </proc/self/stat
own=/run/hosts/$name
new=$own/root

mkdir -p "$new"
mount --bind "$new" "$new"
cd "$new"
mkdir -p dev etc home opt proc root run/{cluster,lock,munge,sshd} shared sys tmp usr var "$own"/{upper,work}/{etc,usr,var}
chmod 1777 tmp
cp -a /run/seed/etc /run/seed/usr "$own/upper"
cp -a /run/seed/home /run/seed/root .
for tree in etc usr var; do
  mount -t overlay overlay -o "lowerdir=/$tree,upperdir=$own/upper/$tree,workdir=$own/work/$tree" $tree
done
for entry in /bin /sbin /lib*; do
  if [ -L "$entry" ]; then cp -P "$entry" .; else mount --bind -o ro,X-mount.mkdir "$entry" ".$entry"; fi
done
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount --rbind /dev dev
mount -t tmpfs tmpfs dev/shm
mount --bind /run/shared shared
mount --bind /run/common run/cluster
for directory; do
  mount --bind -o ro,X-mount.mkdir "$directory" ".$directory"
done
pivot_root . .
umount --lazy .
cd /

hostname "$name"
echo "$name" >etc/hostname
ip -batch - <<END
link set lo up
link set eth0 addrgenmode none
address add $address/24 dev eth0
link set eth0 up
END

/usr/sbin/sshd -E /var/log/sshd.log </dev/null >/dev/null
# sshd writes this file once it is listening.
until [ -s /run/sshd.pid ]; do sleep 0.01; done

echo "$outer_pid"
# bash adopts and reaps the host's orphans while it waits here.
read -r _ || true
