# Runs `bareib` as a user who is not root, from a root shell that stands in for that user's `sudo`.

user=65534
bareib() { HOME=/tmp setpriv --reuid=$user --regid=$user --clear-groups /usr/local/bin/bareib "$@"; }
sudo() { "$@"; }
id() { echo $user; }

# Prints what the inner run adds to its log, up to a line that matches. Fails if the run ends first.
follow() {
    while :; do
        cp /tmp/inner.log /tmp/now
        tail -c +$(($(cat /tmp/shown 2>/dev/null || echo 0) + 1)) /tmp/now
        wc -c </tmp/now >/tmp/shown
        grep -q "$1" /tmp/now && return
        grep -q '^status ' /tmp/now && return 1
        sleep 3
    done
}
