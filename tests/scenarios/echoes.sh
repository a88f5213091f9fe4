# Waits for each of the hosts 192.168.77.N to answer, and checks a megabyte through its echo service.
head -c 1000000 /dev/urandom >/tmp/data
for host; do
    until ping -c 1 -W 1 192.168.77.$host >/dev/null; do sleep 0.1; done
    busybox nc 192.168.77.$host 7 </tmp/data | cmp - /tmp/data || exit
done
