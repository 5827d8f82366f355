# A node's first process. It does what cloud-init does on a cloud, then becomes systemd.
set -eu

# Podman mounts this file, which would keep the node from renaming itself.
umount /etc/hostname 2> /dev/null || true

# A baked image holds the mark of the node that it was made from.
if [ "$(cat /var/lib/provision-booted 2> /dev/null)" != "$NODE_NAME" ]; then
    hostname > /etc/hostname
    printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$(hostname)" > /etc/hosts
    ssh-keygen -q -t ed25519 -N '' -f /run/host-key
    mv /run/host-key /etc/ssh/ssh_host_ed25519_key
    mv /run/host-key.pub /etc/ssh/ssh_host_ed25519_key.pub
    # It takes a second, and a baked image has been through it.
    for authority in /usr/local/share/ca-certificates/*.crt; do
        if [ -e "$authority" ] && [ ! -e "/etc/ssl/certs/$(basename "$authority" .crt).pem" ]; then
            update-ca-certificates > /dev/null
        fi
    done

    if ! id "$NODE_USER" > /dev/null 2>&1; then
        groupadd --force --gid 1000 "$NODE_USER"
        useradd --no-create-home --uid 1000 --gid "$NODE_USER" --shell /bin/bash "$NODE_USER"
    fi
    echo "$NODE_USER ALL=(ALL) NOPASSWD:ALL" > /etc/sudoers.d/login-user
    home=/home/$NODE_USER
    (
        flock 9 # Other nodes boot on the same /home at the same time.
        if [ ! -d "$home/.ssh" ]; then
            cp -rT /etc/skel "$home"
            install -d -m 700 "$home/.ssh"
            install -m 600 /dev/null "$home/.ssh/authorized_keys"
            chown -R "$NODE_USER:" "$home"
        fi
        grep -qxF "$NODE_KEY" "$home/.ssh/authorized_keys" ||
            printf '%s\n' "$NODE_KEY" >> "$home/.ssh/authorized_keys"
    ) 9< /home
    printf '%s' "$NODE_BOOT_SCRIPT" > /etc/boot-script
    echo "$NODE_NAME" > /var/lib/provision-booted
fi

# With cgroup v1, podman mounts the node's own cgroups read-only. Slurm confines jobs below them.
for controller in cpuset devices freezer memory cpu cpuacct; do
    if grep -q "/libpod-[0-9a-f]* /sys/fs/cgroup/$controller ro" /proc/self/mountinfo; then
        mount -o remount,bind,rw "/sys/fs/cgroup/$controller"
    fi
done

# Slurm schedules a GPU by its device file. Major 60 is reserved for local use.
for index in $(seq 0 $((NODE_GPUS - 1))); do
    mknod -m 666 "/dev/simgpu$index" c 60 "$index"
done

exec /sbin/init
