# The first process in the new namespaces: keeps a kubelet away from the machine, then runs its arguments.
# Every mount and network setting here ends with the namespaces. BUSYBOX and NODE_ADDRESS are given.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t tmpfs node /run
mkdir /run/tmp /run/lib /run/lib-work
mount -t tmpfs node /var/log
# The kubelet and the CNI plugins insist on folders here. An overlay hides nothing, such as a checkout.
mount -t overlay node -o lowerdir=/var/lib,upperdir=/run/lib,workdir=/run/lib-work /var/lib

for path in /proc/sys/vm /proc/sys/kernel /proc/sys/fs; do
  mount --bind -o ro "$path" "$path"
done
# The kubelet exits unless it finds these values.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" > "$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
echo "nameserver $NODE_ADDRESS" > /run/resolv.conf
# Where it is a link into /run, it is gone already.
[ ! -e /etc/resolv.conf ] || mount --bind /run/resolv.conf /etc/resolv.conf
for path in / $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do
  mount -o remount,bind,ro "$path"
done
mount --make-rshared /

"$BUSYBOX" hostname node
"$BUSYBOX" ip link set lo up
"$BUSYBOX" ip link add cni0 type bridge
# A bridge otherwise changes its address as pods come and go.
"$BUSYBOX" ip link set cni0 address 02:00:00:00:00:01 up
"$BUSYBOX" ip address add "$NODE_ADDRESS/16" dev cni0
# For the Service range. The bridge leads only to pods.
"$BUSYBOX" ip route add default dev cni0
echo 1 > /proc/sys/net/ipv4/ip_forward
echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables

# No exec: this shell has to reap the containers' orphans.
TMPDIR=/run/tmp "$@"
exit $?
