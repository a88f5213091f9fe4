# How the appliance's scenarios run its commands from the Linux client.
. /nvme-host.sh

# Takes a private key, and a command. The host key of the first login is then insisted on.
ssh_with() {
    key=$1
    shift
    chmod 600 "$key"
    ssh -i "$key" -o BatchMode=yes -o StrictHostKeyChecking=accept-new -o LogLevel=ERROR \
        -o UserKnownHostsFile=/tmp/known_hosts admin@$STORE "$@"
}

admin() {
    ssh_with /admin-key "$@"
}

can_write() {
    dd if=/dev/zero of="/dev/$1" bs=4k count=1 oflag=direct 2>/dev/null && echo yes || echo no
}
