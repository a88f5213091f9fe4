# Sets up a linux node, then runs the launcher's steps. As the first process it adopts and reaps
# what they leave in the background.
#
# Descriptor 3 is the launcher's command port. A request is one line: a mark, a space, and a script
# in printf's escapes. The reply is the script's output, the mark, a space and the exit status.
# Descriptor 4 is a port that the launcher shows as part of the console.

. /run/bareib/duties
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root

mkfifo /run/bareib/silence

log() {
    read -r uptime _ </proc/uptime
    echo "[$uptime] $*" >&4
}

# The ports appear, and get their names, some time after their driver has loaded.
find_port() {
    while :; do
        for channel in /sys/class/virtio-ports/*; do
            read -r found 2>/dev/null <"$channel/name" && [ "$found" = "$1" ] && return
        done
        pause 0.02
    done
}
find_port commands && exec 3<>"/dev/${channel##*/}"
find_port log && exec 4>"/dev/${channel##*/}"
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
        until set -- /dev/nvme${number}n*; [ -b "$1" ] && [ $# = "${drive#*/}" ]; do pause 0.02; done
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
    watch_link 3>&- &
fi
log "agent: ready"

# The relay lives as long as anything that the step started. What comes after the mark is from a
# background process, and goes to the console so that it cannot pass for a later step's output.
relay='
    ended { print >"/dev/stderr"; fflush("/dev/stderr"); next }
    { print; fflush() }
    index($0, mark) { ended = 1 }
'
while read -r mark script <&3; do
    # The shell's errors quote this path, so it must not hold the mark.
    count=$((count + 1))
    step=/run/bareib/step$count
    printf %b "$script" >"$step"
    mkfifo "$step.out"
    busybox awk -v mark="$mark" "$relay" <"$step.out" >&3 &
    {
        busybox setsid sh "$step" 2>&1 3>&- 4>&-
        echo "$mark $?"
    } >"$step.out"
done
