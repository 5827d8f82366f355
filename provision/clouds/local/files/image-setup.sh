# Turns a distribution's bare root into a node image. Its arguments are the packages to have.
set -eu

if ! dpkg --status "$@" > /dev/null 2>&1; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update
    apt-get -qq install --no-install-recommends "$@"
    apt-get clean
fi

# Container images keep services from starting and downloads from being kept.
rm -f /usr/sbin/policy-rc.d /etc/apt/apt.conf.d/docker-clean
if id 1000 > /dev/null 2>&1; then
    userdel --remove "$(id -nu 1000)"
fi
rm -f /etc/ssh/ssh_host_*
: > /etc/machine-id

# These would act on the computer's own kernel, clock or console.
systemctl mask systemd-binfmt.service systemd-modules-load.service systemd-sysctl.service \
    systemd-timesyncd.service systemd-resolved.service systemd-pstore.service \
    getty@.service getty-static.service console-getty.service
systemctl mask apt-daily.timer apt-daily-upgrade.timer

# apt locks its own cache, so nodes cannot share that folder. They trade files with a shared one.
. /etc/os-release
shared=/var/cache/provision/apt/$VERSION_CODENAME
cat > /etc/apt/apt.conf.d/90provision-cache << END
APT::Update::Post-Invoke { "cp -ns $shared/*.deb /var/cache/apt/archives/ 2>/dev/null || true"; };
DPkg::Pre-Invoke { "rsync -q --mkpath --ignore-existing /var/cache/apt/archives/*.deb $shared/ >/dev/null 2>&1 || true"; };
END
# A throwaway disk need not survive a power cut.
echo force-unsafe-io > /etc/dpkg/dpkg.cfg.d/provision

cat > /etc/systemd/system/boot-script.service << END
[Unit]
ConditionFileNotEmpty=/etc/boot-script
[Service]
ExecStart=sh /etc/boot-script
[Install]
WantedBy=multi-user.target
END
systemctl enable boot-script.service
