#!/bin/sh
# rsh HOST COMMAND...: runs a command on another linux node of the scenario. mpirun starts its
# daemons with it.

. /run/bareib/settings
[ "$1" != -n ] || { exec </dev/null && shift; }
[ $# -ge 2 ] || { echo "usage: rsh [-n] HOST COMMAND..." >&2 && exit 255; }
host=$1
shift
read -r id </proc/sys/kernel/random/uuid

# Through a named pipe, so that the command's end need not wait for the end of the input.
input=/run/bareib/$id.in
mkfifo "$input"
exec 3<&0
{ echo "$id $(printf %s "$*" | busybox base64 -w0)" && exec cat <&3; } >"$input" &
busybox nc "$host" "$rsh_port" <"$input" && status=$(echo "$id" | busybox nc "$host" "$rsh_port")
kill $! 2>/dev/null
rm "$input"
exit "${status:-255}"
