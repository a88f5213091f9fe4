# What the agent, and the launcher's own steps, do on a linux node.

. /run/bareib/settings
port=/sys/class/infiniband/mlx4_0/ports/$port_number
ib0=/sys/class/net/ib0

# A pause that starts no process: nothing is ever written to this pipe.
pause() { read -r -t "$1" _ <>/run/bareib/silence; }

# Sets `device`. Virtio ports appear, and get their names, some time after their driver has loaded.
find_port() {
    while :; do
        for entry in /sys/class/virtio-ports/*; do
            device=/dev/${entry##*/}
            read -r found 2>/dev/null <"$entry/name" && [ "$found" = "$1" ] && return
        done
        pause 0.02
    done
}

# Sets `reason`, which is empty once the link is up.
inspect_link() {
    state= carrier=
    read -r _ state 2>/dev/null <$port/state
    read -r carrier 2>/dev/null <$ib0/carrier
    case $state in
    ACTIVE) [ -z "$ip" ] || [ "$carrier" = 1 ] && reason= || reason="ib0 has not joined the broadcast group" ;;
    INIT | ARMED) reason="no subnet manager has configured port $port_number" ;;
    *) reason="port $port_number has no physical link" ;;
    esac
}

# Waits until the link is `up` or `down`, and prints each reason for which it is down.
await_link() {
    before=
    while :; do
        inspect_link
        [ -z "$reason" ] || [ "$reason" = "$before" ] || echo "link down: $reason"
        before=$reason
        case $1,$reason in up, | down,?*) return ;; esac
        pause 0.1
    done
}

# Waits until something listens on a port of TCP, UDP or the RDMA connection manager.
await_listener() {
    socket=$(printf '^ *[0-9]+: [0-9A-F]+:%04X 0+:0000 ' "$1")
    until grep -Eqs "$socket" /proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6 ||
        rdma resource show cm_id 2>/dev/null | grep -q "state LISTEN .*src-addr [^ ]*:$1 "; do
        pause 0.1
    done
}

# Sends the launcher an archive, in which each argument is named by its place in the list.
send_files() {
    mkdir /run/bareib/collected && cd /run/bareib/collected || return
    place=0 status=0
    for path; do
        case $path in
        # These do not know their size until they have been read.
        /proc/* | /sys/*) cp -r "$path" $place ;;
        *) ls -dL "$path" >/dev/null && ln -s "$path" $place ;;
        esac || status=1
        place=$((place + 1))
    done
    find_port files
    busybox tar -ch . >"$device" && return $status
}

start_opensm() {
    setsid opensm --log_file /var/log/opensm.log >/dev/null 3>&- &
}

# As in a crash. An orderly exit would take up to a sweep interval.
stop_opensm() {
    while pids=$(busybox pidof opensm); do
        kill -KILL $pids 2>/dev/null
        pause 0.05
    done
}

# OpenSM's cache of LIDs outranks what it finds in the ports. The arguments are a port's GUID and a LID.
set_opensm_lid() {
    cache=/var/cache/opensm/guid2lid
    { grep -v -e "^$1 " -e " $2 " -e '^$' $cache 2>/dev/null; echo "$1 $2 $2"; } | sed G >$cache.new
    mv $cache.new $cache
}

# A session of its own makes the serial port the shell's terminal, so that Ctrl-C works.
open_shell() {
    exec busybox setsid sh -c 'exec <>/dev/ttyS0 >&0 2>&0; while :; do sh -i; done'
}
