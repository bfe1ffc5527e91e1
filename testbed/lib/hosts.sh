# shellcheck shell=bash
# Hosts and the LAN between them. A host is one init process with its own network, mount,
# PID, UTS, IPC and cgroup namespaces. All else on it lives in that PID namespace, so
# ending the init ends every daemon and container, and with them every mount.

add_namespace() {
    ip netns add "$PREFIX-$1"
    echo "$PREFIX-$1" >>"$STATE/namespaces"
    ip -n "$PREFIX-$1" link set lo up
}

remove_namespaces() {
    local name
    [[ -f $STATE/namespaces ]] || return 0
    while read -r name; do
        [[ ! -e /run/netns/$name ]] || ip netns delete "$name"
    done <"$STATE/namespaces"
}

make_lan() {
    add_namespace lan
    # Plain switches: no addresses, and no netfilter on bridged frames.
    ip netns exec "$PREFIX-lan" sysctl -qew net.ipv6.conf.default.disable_ipv6=1 \
        net.bridge.bridge-nf-call-{iptables,ip6tables,arptables}=0
}

# plug HOST DEVICE SUBNET [MAC]: its port on the switch is named after the host.
plug() {
    local host=$1 device=$2 subnet=$3 ns=$PREFIX-$1 switch=lan port=$1
    [[ $subnet == "$MAIN_SUBNET" ]] || switch+=$subnet
    [[ $device == eth0 ]] || port+=$subnet
    ip -n "$PREFIX-lan" link show "$switch" &>/dev/null ||
        ip -n "$PREFIX-lan" link add "$switch" up type bridge mcast_snooping 0
    ip -n "$PREFIX-lan" link add "$port" type veth peer name "$device" ${4:+address "$4"} netns "$ns"
    ip -n "$PREFIX-lan" link set "$port" master "$switch" up
    ip -n "$ns" link set "$device" up
    ip -n "$ns" address add "$(address4 "$host" "$subnet")/24" dev "$device"
    if $DUAL_STACK; then ip -n "$ns" address add "$(address6 "$host" "$subnet")/64" dev "$device" nodad; fi
}

plug_into_lan() {
    local host=$1 ns=$PREFIX-$1 subnet
    subnet=$(subnet_of "$host")
    add_namespace "$host"
    # A new namespace inherits these from the machine; start from the same values everywhere.
    ip netns exec "$ns" sysctl -qw net.ipv4.ip_forward=0 net.ipv4.conf.{all,default}.rp_filter=0
    plug "$host" eth0 "$subnet" "${2:-}"
    # `outside` is everyone's gateway, and has no way out itself.
    if [[ $host != outside ]]; then
        ip -n "$ns" route add default via "$(address4 outside "$subnet")"
        if $DUAL_STACK; then ip -n "$ns" -6 route add default via "$(address6 outside "$subnet")"; fi
    elif ((FAR_NODES > 0)); then
        plug outside eth1 "$FAR_SUBNET"
        plug outside eth2 "$CLIENT_SUBNET"
        # ECMP by addresses, protocol and ports. Policy 1 would take the hash that the sender's socket
        # gave the packet, which a veth keeps and a retransmission changes.
        ip netns exec "$ns" sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
            net.ipv{4,6}.fib_multipath_hash_fields=0x37 net.ipv{4,6}.fib_multipath_hash_policy=3
    fi
}

only_cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# One cgroup per hierarchy, below the caller's own, so that the caller's limits still hold.
# Under v2 a cgroup with processes, as the caller's is, cannot pass controllers on; only the root can.
make_cgroups() {
    local host=$1 controllers path parent dir
    if only_cgroup_v2; then
        if $KUBELETS; then pass_controllers_on /sys/fs/cgroup; fi
        mkdir -p "/sys/fs/cgroup/$PREFIX-$host"
        echo "/sys/fs/cgroup/$PREFIX-$host" >"$STATE/hosts/$host/cgroups"
        return
    fi
    while IFS=: read -r _ controllers path; do
        controllers=${controllers#name=}
        parent=/sys/fs/cgroup/${controllers:-unified}${path%/}
        [[ -f $parent/cgroup.procs ]] || continue
        dir=$parent/$PREFIX-$host
        mkdir -p "$dir"
        echo "$dir" >>"$STATE/hosts/$host/cgroups"
        if [[ $controllers == cpuset ]]; then
            cat "$parent/cpuset.cpus" >"$dir/cpuset.cpus"
            cat "$parent/cpuset.mems" >"$dir/cpuset.mems"
        fi
    done </proc/self/cgroup
}

pass_controllers_on() { sed 's/[^ ]\+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

# Under v2, a booted host's processes move to a leaf, so that kubelet can make cgroups beside it.
vacate_cgroup() {
    local dir=/sys/fs/cgroup/$PREFIX-$1 pid
    mkdir -p "$dir/init"
    while read -r pid; do echo "$pid" >"$dir/init/cgroup.procs"; done <"$dir/cgroup.procs"
    pass_controllers_on "$dir"
}

join_cgroups() {
    local dir
    while read -r dir; do
        [[ ! -d $dir/init ]] || dir+=/init
        echo "$BASHPID" >"$dir/cgroup.procs"
    done <"$STATE/hosts/$1/cgroups"
}

remove_cgroups() {
    local dir
    [[ -f $STATE/hosts/$1/cgroups ]] || return 0
    while read -r dir; do
        [[ ! -d $dir ]] || wait_for 30 "$dir to empty" find "$dir" -depth -type d -delete
    done <"$STATE/hosts/$1/cgroups"
}

# A daemon must not keep the caller's pipes and locks open.
close_inherited_files() {
    local fd
    for fd in /proc/"$BASHPID"/fd/*; do
        fd=${fd##*/}
        if ((fd > 2 && fd != 255)); then exec {fd}>&-; fi
    done
}

# make_host HOST [MAC]
make_host() {
    local host=$1 dir=$STATE/hosts/$1 other
    mkdir -p "$dir/daemons"
    plug_into_lan "$@"
    make_cgroups "$host"
    {
        printf '127.0.0.1 localhost\n::1 localhost\n'
        for other in control $(bystanders) $(nodes); do echo "$(address4 "$other") $other"; done
    } >"$dir/etc-hosts"
    (
        join_cgroups "$host"
        close_inherited_files
        cd /
        exec env -i PATH="$SYSTEM_PATH" setsid --fork nsenter --net="/run/netns/$PREFIX-$host" \
            unshare --mount --propagation private --uts --ipc --cgroup --pid --fork \
            bash "$HERE/lib/host-init" "$host" "$dir" "$(address4 outside)"
    ) </dev/null >"$dir/daemons/init.log" 2>&1
    wait_for 20 "$host to boot" test -e "$dir/booted"
    if only_cgroup_v2; then wait_for 10 "the cgroup of $host" vacate_cgroup "$host"; fi
}

# recorded_pid FILE PROC: the pid in FILE ("PID START-TIME"), if that very process still runs.
recorded_pid() {
    local pid started stat fields
    { read -r pid started <"$1" && read -r stat <"$2/$pid/stat"; } 2>/dev/null || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z && ${fields[19]} == "$started" ]] && echo "$pid"
}

init_pid() { recorded_pid "$STATE/hosts/$1/init.pid" /proc; }

# A daemon's pid as its host sees it.
daemon_pid() { recorded_pid "$STATE/hosts/$1/daemons/$2.pid" "/proc/$(init_pid "$1")/root/proc"; }

fails() { ! "$@"; }

kill_host() {
    local pid
    pid=$(init_pid "$1") || return 0
    kill -KILL "$pid"
    wait_for 60 "$1 to end" fails init_pid "$1"
}

# exec_on HOST CMD...: replace this process with CMD on HOST, in the same directory if it has it.
exec_on() {
    local host=$1 pid
    shift
    pid=$(init_pid "$host") || die "no running host '$host' (hosts: $(hosts | xargs))"
    join_cgroups "$host"
    # shellcheck disable=SC2016 # for the inner shell
    exec nsenter --target "$pid" --net --mount --uts --ipc --cgroup --pid \
        sh -c 'cd "$0" 2>/dev/null; exec "$@"' "$PWD" "$@"
}

on() (exec_on "$@")

# put HOST PATH: write standard input to a file on HOST.
put() { on "$1" install -D -m 644 /dev/stdin "$2"; }

start_daemon() {
    local host=$1 name=$2 base=$STATE/hosts/$1/daemons/$2 argv
    shift 2
    init_pid "$host" >/dev/null || die "no running host '$host' (hosts: $(hosts | xargs))"
    [[ $name =~ ^[A-Za-z0-9_-]+$ ]] || die "'$name' is no daemon name; usage: cluster start HOST NAME CMD..."
    ! daemon_pid "$host" "$name" >/dev/null || die "$name already runs on $host"
    if (($#)); then printf '%s\0' "$@" >"$base.cmd"; fi
    [[ -f $base.cmd ]] || die "$name never ran on $host; give a command"
    mapfile -d '' argv <"$base.cmd"
    # shellcheck disable=SC2016 # for the inner shell
    on "$host" env PATH="$TOOLS/bin:$SYSTEM_PATH" sh -c 'command -v "$0"' "${argv[0]}" >/dev/null ||
        die "no program '${argv[0]}' on $host"
    rm -f "$base.pid"
    (
        close_inherited_files
        # shellcheck disable=SC2016 # for the inner shell
        exec_on "$host" env -i PATH="$TOOLS/bin:$SYSTEM_PATH" HOME="$STATE/hosts/$host" setsid --fork \
            sh -c 'cut -d " " -f 1,22 /proc/$$/stat >"$0"; exec "$@"' "$base.pid" "${argv[@]}"
    ) </dev/null >>"$base.log" 2>&1
    wait_for 10 "$name to start on $host" test -s "$base.pid"
}

stop_daemon() {
    local host=$1 name=$2 pid
    [[ -f $STATE/hosts/$host/daemons/$name.cmd ]] || die "$name never ran on $host"
    pid=$(daemon_pid "$host" "$name") || return 0
    on "$host" kill -s "${3:-TERM}" "$pid"
    wait_for 90 "$name to end on $host" fails daemon_pid "$host" "$name"
}
