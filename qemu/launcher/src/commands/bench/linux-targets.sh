# Serves a linux node's drive with the kernel's targets, LIO and nvmet, and with nbdkit.
# `protocols` names those that are measured.
set -e
echo none >/sys/block/nvme0n1/queue/scheduler
modprobe -a iscsi_target_mod target_core_iblock
mount -t configfs configfs /sys/kernel/config

# `iblock` hands requests straight to the drive's driver, with no copy.
store=/sys/kernel/config/target/core/iblock_0/bench
mkdir -p $store
echo udev_path=/dev/nvme0n1 >$store/control
echo 1 >$store/enable

group=/sys/kernel/config/target/iscsi/iqn.2026-12.local.bareib:linux.bench/tpgt_1
mkdir -p $group/lun/lun_0 $group/np/0.0.0.0:3260
ln -s $store $group/lun/lun_0/bench
for setting in attrib/authentication=0 attrib/generate_node_acls=1 attrib/demo_mode_write_protect=0 \
    attrib/default_cmdsn_depth=128 param/InitialR2T=No param/ImmediateData=Yes \
    param/FirstBurstLength=1048576 param/MaxBurstLength=1048576 \
    param/MaxRecvDataSegmentLength=1048576 param/MaxXmitDataSegmentLength=1048576 enable=1; do
    echo "${setting#*=}" >"$group/${setting%=*}"
done

# Takes a transport and a port ID. nvmet too hands requests straight to the drive's driver.
serve_nvme() {
    modprobe "nvmet-$1"
    cd /sys/kernel/config/nvmet
    subsystem=$PWD/subsystems/nqn.2026-12.local.bareib:linux.bench
    mkdir -p "$subsystem/namespaces/1" "ports/$2"
    if [ "$(cat "$subsystem/namespaces/1/enable")" = 0 ]; then
        for setting in attr_allow_any_host=1 namespaces/1/device_path=/dev/nvme0n1 namespaces/1/enable=1; do
            echo "${setting#*=}" >"$subsystem/${setting%=*}"
        done
    fi
    for setting in "trtype=$1" adrfam=ipv4 traddr=192.168.77.2 trsvcid=4420; do
        echo "${setting#*=}" >"ports/$2/addr_${setting%=*}"
    done
    ln -s "$subsystem" "ports/$2/subsystems"
}

for protocol in $protocols; do
    case $protocol in
    iser) modprobe ib_isert && echo 1 >$group/np/0.0.0.0:3260/iser || exit ;;
    nvme-rdma) serve_nvme rdma 1 ;;
    nvme-tcp) serve_nvme tcp 2 ;;
    nbd) nbdkit --threads 4 file /dev/nvme0n1 ;;
    esac
done
