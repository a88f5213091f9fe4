# What the steps of multipath.toml do on the Linux client.
. /nvme-host.sh

# Joins both iSCSI disks as /dev/scsi. multipathd takes only disks that udev has seen.
start_multipathd() {
    modprobe -a dm-multipath dm-service-time
    cat >/etc/multipath.conf <<EOF
defaults {
    find_multipaths no
    path_grouping_policy multibus
    no_path_retry queue
    polling_interval 1
    max_polling_interval 1
}
blacklist {
    devnode "^nvme"
}
EOF
    until [ -b /dev/sda ] && [ -b /dev/sdb ]; do sleep 0.1; done
    /usr/lib/systemd/systemd-udevd --daemon 2>/dev/null
    udevadm trigger --action=add --sysname-match='sd[ab]' --settle
    multipathd -d >/tmp/multipathd.log 2>&1 &
    until [ -b /dev/dm-0 ]; do sleep 0.1; done
    ln -s dm-0 /dev/scsi
}

# Waits until each of the three disks has so many working paths.
await_paths() {
    await_live $((2 * $1))
    until [ "$(dmsetup status | grep -oE ':[0-9]+ A ' | wc -l)" = "$1" ]; do sleep 0.2; done
}

await_load() {
    for name in rdma tcp scsi; do await_reads $name; done
}
