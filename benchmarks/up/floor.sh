#!/bin/sh
# The floor: a node's packages, installed with the same tools and caches, and nothing configured.
# Runs as root. Its settings come first on standard input, from floor.py.
set -eu
export DEBIAN_FRONTEND=noninteractive SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
export PIP_CERT=$SSL_CERT_FILE PIP_CACHE_DIR=/var/cache/provision/pip
export UV_CACHE_DIR=/var/cache/provision/uv

if [ -n "$AUTHORITIES" ]; then
    echo "$AUTHORITIES" > /usr/local/share/ca-certificates/floor.crt
    update-ca-certificates
fi
printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get -q -o Acquire::Languages=none update
apt-get -qy install --no-install-recommends $APT_PACKAGES < /dev/null

python3 -m pip install --quiet --no-compile --target=/opt/installers $INSTALLERS
PYTHONPATH=/opt/installers python3 -c '
import asyncio, os, rattler

async def main(cache="/var/cache/provision/conda"):
    records = await rattler.solve(
        [os.environ["CONDA_CHANNEL"]], [os.environ["PYTHON"]],
        gateway=rattler.Gateway(cache + "/index"), virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, "/opt/python", cache_dir=cache + "/packages", show_progress=False)
    os._exit(0)

asyncio.run(main())'
install="/opt/installers/bin/uv pip install -q --python=/opt/python/bin/python3"
$install --no-deps --no-index "$TORCH" || UV_INDEX_URL=$TORCH_INDEX $install --no-deps "$TORCH"
$install "$TORCH" $PIP_PACKAGES
