#!/bin/busybox sh
# The first process of a linux node: mounts Debian's tree under a layer of memory, and hands over to
# the agent. The launcher puts the node's settings in /settings and its files under /files.

. /settings
export PATH=/tools
/bin/busybox mkdir -p /tools /dev /proc /memory /new
/bin/busybox --install -s /tools
set -e

mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
if [ -n "$own_modules" ]; then
    for module in /own/early/*; do [ ! -f "$module" ] || insmod "$module"; done
elif [ -n "$own_kernel" ]; then
    # They fit only Debian's release. Another kernel may have them built in.
    for module in /modules/*; do insmod "$module" 2>/dev/null || :; done
else
    for module in /modules/*; do insmod "$module"; done
fi
lacks() { echo "the kernel lacks $1: build that in, or give the node its \`modules\`" && exit 1; }
grep -qw 9p /proc/filesystems || lacks CONFIG_9P_FS
grep -qw overlay /proc/filesystems || lacks CONFIG_OVERLAY_FS

# The arguments are a tag, a place and options.
mount_9p() {
    mkdir -p "$2"
    mount -t 9p -o "$3,trans=virtio,version=9p2000.L,msize=512000" "$1" "$2"
}

# Mounts the folders in $1 at $2, under a layer of memory.
mount_writable() {
    memory=$(mktemp -dp /memory)
    mkdir -p "$memory/upper" "$memory/work" "$2"
    mount -t overlay -o "lowerdir=$1,upperdir=$memory/upper,workdir=$memory/work" overlay "$2"
}

lower=
for layer in $layers; do
    mount_9p "$layer" "/$layer" ro,cache=loose
    lower=$lower:/$layer
done
mount -t tmpfs -o mode=755,size=90% tmpfs /memory
mount_writable "${lower#:}" /new
if [ -n "$own_modules" ]; then
    mount_9p "$own_modules" /own/modules ro,cache=loose
    release=/new/usr/lib/modules/$(uname -r)
    mount_writable /own/modules "$release"
    [ ! -d /own/index ] || mv /own/index/* "$release"
fi

cd /new
mkdir -p dev proc sys run/bareib tmp root mnt var/log var/tmp var/cache/opensm
chmod 1777 tmp var/tmp
cp /settings /agent /channel /duties /rshd run/bareib
echo 'root:x:0:0:root:/root:/bin/sh
nobody:x:65534:65534:nobody:/:/bin/false' >etc/passwd
echo 'root:x:0:
nogroup:x:65534:' >etc/group
cp /hosts etc
if [ -n "$rsh_port" ]; then
    # Debian 12's busybox has no `install`.
    mkdir -p usr/local/libexec usr/bin
    chmod 755 /rsh
    cp -p /rsh usr/local/libexec/bareib-rsh
    [ -e usr/bin/rsh ] || { rm -f usr/bin/rsh && cp -p /rsh usr/bin/rsh; }
    # For Open MPI 5 and 4.
    mkdir root/.prte root/.openmpi
    echo plm_ssh_agent=/usr/local/libexec/bareib-rsh >root/.prte/mca-params.conf
    echo plm_rsh_agent=/usr/local/libexec/bareib-rsh >root/.openmpi/mca-params.conf
fi
mount --move /dev dev
mount --move /proc proc
mount -t sysfs sysfs sys
[ -d sys/class/virtio-ports ] || lacks CONFIG_VIRTIO_CONSOLE

# One at a time, so that a file under /bin or /lib follows the link into /usr.
if [ -d /files ]; then
    cd /files
    find . -type f -exec sh -c 'for f; do mkdir -p "/new/${f%/*}" && mv -fT "$f" "/new/$f" || exit; done' - {} +
fi
# After the files, none of which may land on the host.
. /shares
exec switch_root /new /bin/sh /run/bareib/agent
