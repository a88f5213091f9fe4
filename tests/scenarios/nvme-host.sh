# What the steps of the nvmf scenarios do on the Linux client.
. /initiator.sh

NQN=nqn.2026-12.local.bareib
STORE=192.168.77.1

start_nvme() {
    modprobe -a nvme-rdma nvme-tcp
    mkdir -p /etc/nvme
    echo $NQN:client >/etc/nvme/hostnqn
    echo 7b2c1f60-0000-4000-8000-000000000001 >/etc/nvme/hostid
}

# Takes a transport, an export of the node `store`, and further options.
connect() {
    transport=$1 export=$2
    shift 2
    nvme connect -t "$transport" -a $STORE -s 4420 -n "$NQN:store.$export" "$@"
}

# Waits for the disk of an export, and links it as /dev/EXPORT.
find_disk() {
    subsystem=$(dirname "$(grep -lx "$NQN:store.$1" /sys/class/nvme-subsystem/*/subsysnqn)")
    until disk=$(ls "$subsystem" | grep -E '^nvme[0-9]+n[0-9]+$') && [ -b "/dev/$disk" ]; do
        sleep 0.1
    done
    ln -sf "$disk" "/dev/$1"
}

attach() {
    connect "$@" >/dev/null
    find_disk "$2"
}

# Writes to the disk of an export, and reads that back.
use_disk() {
    find_disk "$1"
    head -c 262144 /dev/urandom >/tmp/data
    dd if=/tmp/data of="/dev/$1" bs=256k oflag=direct conv=fsync status=none
    dd if="/dev/$1" bs=256k count=1 iflag=direct status=none | cmp - /tmp/data
}

# Waits until so many controllers are live.
await_live() {
    until [ "$(cat /sys/class/nvme/*/state | grep -cx live)" = "$1" ]; do sleep 0.1; done
}
