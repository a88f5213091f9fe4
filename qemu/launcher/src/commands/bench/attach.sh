# Attaches the client to both servers, in the same way, as /dev/PROTOCOL-SERVER for each of
# `protocols`.
set -e
# Or the two transports would be two paths to one disk.
modprobe nvme_core multipath=N
modprobe -a nbd iscsi_tcp ib_iser sd_mod nvme_rdma nvme_tcp
mkdir -p /run/lock /var/lib/iscsi
echo InitiatorName=iqn.2026-12.local.bareib:client >/etc/iscsi/initiatorname.iscsi
iscsid

name_disk() {
    until [ -e "/sys/block/$2/queue/scheduler" ]; do sleep 0.1; done
    echo none >"/sys/block/$2/queue/scheduler"
    # A server that syncs each write cannot be compared with one that does not.
    grep -qx 'write back' "/sys/block/$2/queue/write_cache" || { echo "$1 is not write-back"; exit 1; }
    ln -s "$2" "/dev/$1"
}

# SCSI disks are named in the order of the logins.
letters=abcd

# Takes a protocol, its open-iscsi interface, and a server's name and address.
log_in() {
    node="iscsiadm -m node -I $2 -p $4 -T iqn.2026-12.local.bareib:$3.bench"
    $node -o new
    # Over iSER, unsolicited data slows LIO's large writes about twentyfold.
    [ "$1" != iser ] || $node -o update -n node.session.iscsi.InitialR2T -v Yes
    $node --login
    name_disk "$1-$3" "sd${letters%"${letters#?}"}"
    letters=${letters#?}
}

controllers=0

# Takes a protocol, and a server's name and address.
connect() {
    echo "transport=${1#nvme-},traddr=$3,trsvcid=4420,nqn=nqn.2026-12.local.bareib:$2.bench" >/dev/nvme-fabrics
    name_disk "$1-$2" "nvme${controllers}n1"
    controllers=$((controllers + 1))
}

attach() {
    for protocol in $protocols; do
        case $protocol in
        iscsi) log_in iscsi default "$1" "$2" ;;
        iser) log_in iser iser "$1" "$2" ;;
        nvme-*) connect "$protocol" "$1" "$2" ;;
        nbd)
            nbd-client "$2" "/dev/$3" -N bench
            name_disk "nbd-$1" "$3"
            ;;
        esac
    done
}

attach image 192.168.77.1 nbd0
attach linux 192.168.77.2 nbd1
