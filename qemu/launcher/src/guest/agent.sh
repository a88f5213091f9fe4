# Sets up a linux node, then runs the launcher's steps. As the first process it adopts and reaps
# what they leave in the background.
#
# Descriptor 4 is a port that the launcher shows as part of the console.

. /run/bareib/duties
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
# There is no other user.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

mkfifo /run/bareib/silence

log() {
    read -r uptime _ </proc/uptime
    echo "[$uptime] $*" >&4
}

# With `&`, the program and all its children would ignore SIGINT. The second setsid has to fork.
detach() { busybox setsid busybox setsid "$@"; }

find_port log && exec 4>"$device"
exec >&4 2>&4 </dev/null

mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo "$name" >/proc/sys/kernel/hostname
ip link set lo up
ulimit -l unlimited

# Room for large TCP windows, which the kernel would otherwise scale down with the node's memory.
echo 16777216 >/proc/sys/net/core/rmem_max
echo 16777216 >/proc/sys/net/core/wmem_max
echo 4096 131072 16777216 >/proc/sys/net/ipv4/tcp_rmem
echo 4096 131072 16777216 >/proc/sys/net/ipv4/tcp_wmem

# Each drive is SLOT/NAMESPACES. They are bound one by one, or their numbers would come from a race.
if [ -n "$drives" ]; then
    echo 0 >/sys/bus/pci/drivers_autoprobe
    modprobe nvme
    number=0
    for drive in $drives; do
        echo "0000:00:${drive%/*}.0" >/sys/bus/pci/drivers/nvme/bind
        # Not counted in /dev, which has their partitions too.
        until set -- /sys/block/nvme${number}n*; [ -b "/dev/${1##*/}" ] && [ $# = "${drive#*/}" ]; do
            pause 0.02
        done
        number=$((number + 1))
    done
    echo 1 >/sys/bus/pci/drivers_autoprobe
fi

[ -z "$modules" ] || modprobe -a $modules
if [ -d $ib0 ]; then
    printf %s "$name" >/sys/class/infiniband/mlx4_0/node_desc
    [ -z "$mode" ] || echo "$mode" >$ib0/mode
    [ -z "$ip" ] || { ip address add "$ip" dev ib0 && ip link set ib0 up; } || fault="ib0 did not take $ip"
    [ -z "$gateway" ] || ip route add default via "$gateway" || fault="ib0 did not take the gateway $gateway"
    [ -z "$opensm" ] || start_opensm
elif [ -z "$modules" ]; then
    fault="no ConnectX card on the PCI bus"
elif [ -d $port ]; then
    fault="the IPoIB driver made no ib0"
else
    fault="the mlx4 driver did not accept the card"
fi

watch_link() {
    while [ -n "$reason" ]; do
        pause "$link_poll_seconds"
        before=$reason
        inspect_link
        [ -z "$reason" ] || [ "$reason" = "$before" ] || log "link down: $reason"
    done
    log "link up: ib0"
}

if [ -n "$fault" ]; then
    log "link failed: $fault"
else
    inspect_link
    [ -z "$reason" ] || log "link down: $reason"
    watch_link &
fi
[ -z "$rsh_port" ] || detach busybox nc -ll -p "$rsh_port" -e sh /run/bareib/rshd 4>&-
log "agent: ready"

for number in $(busybox seq "$last_channel"); do
    find_port "commands$number" && detach sh /run/bareib/channel "job$number-" 3<>"$device"
done
find_port commands0 && exec 3<>"$device"
set -- step
. /run/bareib/channel
