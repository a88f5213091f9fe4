# What the steps of storage.toml and iser.toml do on the Linux client.
set -e

start_iscsid() {
    modprobe -a iscsi_tcp sd_mod
    mkdir -p /run/lock /var/lib/iscsi
    echo InitiatorName=iqn.2026-12.local.bareib:client >/etc/iscsi/initiatorname.iscsi
    iscsid
}

# Runs iscsiadm on the record of the target NODE.EXPORT.
target() {
    iqn=iqn.2026-12.local.bareib:$1
    shift
    iscsiadm -m node -T "$iqn" "$@"
}

# Takes a target, and settings of the form KEY=VALUE.
configure() {
    name=$1
    shift
    for setting; do target "$name" -o update -n "node.${setting%%=*}" -v "${setting#*=}"; done
}

# Logs in to a target, and links its disk as /dev/NODE.EXPORT.
log_in() {
    target "$1" --login >/dev/null
    session=$(dirname "$(grep -l ":$1\$" /sys/class/iscsi_session/*/targetname)")
    until disk=$(ls "$session"/device/target*/*/block 2>/dev/null) && [ -b "/dev/$disk" ]; do
        sleep 0.1
    done
    ln -sf "$disk" "/dev/$1"
}

# The serial number and the NAA of a target's disk, as the kernel read them at the login.
identity() {
    device=/sys/block/$(readlink "/dev/$1")/device
    designator=$(xxd -p "$device/vpd_pg83" | tr -d '\n' | grep -oE '01030008.{16}')
    echo "$(tail -c +5 "$device/vpd_pg80") naa.${designator#01030008}"
}

# Passes only if the command fails.
refused() {
    if "$@"; then
        echo "not refused: $*"
        exit 1
    fi
}

# Writes files into /mnt/NAME until /tmp/stop exists. /tmp/NAME.sums lists those that were flushed.
keep_writing() {
    number=0
    until [ -e /tmp/stop ]; do
        number=$((number + 1))
        head -c 300000 /dev/urandom >"/tmp/$1.data"
        dd if="/tmp/$1.data" of="/mnt/$1/$number" bs=1M conv=fsync status=none || break
        md5sum <"/tmp/$1.data" | sed "s|-|/mnt/$1/$number|" >>"/tmp/$1.sums"
    done
    touch "/tmp/$1.ended"
}

# Waits until `keep_writing NAME` has flushed three more files.
await_progress() {
    goal=$(($(wc -l <"/tmp/$1.sums") + 3))
    until [ "$(wc -l <"/tmp/$1.sums")" -ge $goal ]; do
        refused test -e "/tmp/$1.ended"
        sleep 0.1
    done
}

# Waits until the disk of a target has finished 200 more reads.
await_reads() {
    stat=/sys/block/$(readlink "/dev/$1")/stat
    read -r start _ <"$stat"
    until read -r reads _ <"$stat" && [ "$reads" -ge $((start + 200)) ]; do sleep 0.1; done
}

# Takes a device and a NAME. The file system must be clean, and hold all of /tmp/NAME.sums.
check_files() {
    e2fsck -fn "$1"
    mount -t ext4 -o ro "$1" "/mnt/$2"
    md5sum -cs "/tmp/$2.sums"
    umount "/mnt/$2"
}
