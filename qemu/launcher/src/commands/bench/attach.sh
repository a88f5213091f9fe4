# Attaches the client to both servers, in the same way, as /dev/PROTOCOL-SERVER.
set -e
modprobe -a nbd iscsi_tcp sd_mod
mkdir -p /run/lock /var/lib/iscsi
echo InitiatorName=iqn.2026-12.local.bareib:client >/etc/iscsi/initiatorname.iscsi
iscsid

name_disk() {
    until [ -e "/sys/block/$2/queue/scheduler" ]; do sleep 0.1; done
    echo none >"/sys/block/$2/queue/scheduler"
    ln -s "$2" "/dev/$1"
}

attach() {
    nbd-client "$2" "/dev/$3" -N bench
    name_disk "NBD-$1" "$3"

    node="iscsiadm -m node -p $2 -T iqn.2026-12.local.bareib:$1.bench"
    $node -o new
    $node --login
    name_disk "iSCSI-$1" "$4"
}

attach image 192.168.77.1 nbd0 sda
attach linux 192.168.77.2 nbd1 sdb
