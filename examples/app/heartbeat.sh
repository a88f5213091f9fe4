# The program that integration-test.toml tests. It sends numbered lines to the echo service at the
# address $1, all on one TCP connection, and prints what comes back.
number=0
while echo "heartbeat $((number += 1))"; do sleep 0.2; done | nc "$1" 7
