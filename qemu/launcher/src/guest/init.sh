#!/bin/busybox sh
# The first process of a linux node: mounts Debian's tree under a layer of memory, and hands over to
# the agent. The launcher puts the node's settings in /settings and its files under /files.

. /settings
export PATH=/tools
/bin/busybox mkdir -p /tools /dev /memory /new
/bin/busybox --install -s /tools
set -e

mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

lower=
for layer in $layers; do
    mkdir "/$layer"
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$layer" "/$layer"
    lower=$lower:/$layer
done
mount -t tmpfs -o mode=755,size=90% tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o "lowerdir=${lower#:},upperdir=/memory/upper,workdir=/memory/work" overlay /new

cd /new
mkdir -p dev proc sys run/bareib tmp root mnt var/log var/tmp var/cache/opensm
chmod 1777 tmp var/tmp
cp /settings /agent /duties run/bareib
echo 'root:x:0:0:root:/root:/bin/sh
nobody:x:65534:65534:nobody:/:/bin/false' >etc/passwd
echo 'root:x:0:
nogroup:x:65534:' >etc/group
echo "127.0.0.1 localhost $name" >etc/hosts
mount --move /dev dev
mount -t proc proc proc
mount -t sysfs sysfs sys

# One at a time, so that a file under /bin or /lib follows the link into /usr.
if [ -d /files ]; then
    cd /files
    find . -type f -exec sh -c 'for f; do mkdir -p "/new/${f%/*}" && mv -fT "$f" "/new/$f" || exit; done' - {} +
fi
exec switch_root /new /bin/sh /run/bareib/agent
