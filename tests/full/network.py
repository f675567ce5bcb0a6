"""Workers as other machines: each has a network namespace of its own and sees none of the tests' folders."""

import os
import subprocess

from tests.running_service import Command

HUB = "10.77.0.1"  # on the loopback interface of the tests' own namespace
S3_PORT = 10_000 + os.getpid() % 2000 * 4  # SeaweedFS names sockets in /tmp by its ports, and runs share /tmp
REDIS_PASSWORD = "dummy-redis-password"
S3_ENVIRONMENT = {
    "AWS_ENDPOINT_URL": f"http://{HUB}:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-s3-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

_BOOT = """
mount -t tmpfs tmpfs "$HIDDEN" && cd "$HIDDEN" && echo "$CA" >ca.pem
echo unplugged
until ip link show uplink >/dev/null 2>&1; do sleep 0.05; done
ip link set lo up && ip link set uplink up && ip address add "$ADDRESS" peer "$HUB" dev uplink
TMPDIR="$HIDDEN" exec bayesd-worker --workers 1 --threads 1
"""


def ip(arguments):
    return subprocess.run(["ip", *arguments.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


class Machine(Command):
    def __init__(self, number, tmp_path_factory, certificate, environment):
        self.cable, address = f"machine{number}", f"10.77.1.{number}"
        boot = {"HIDDEN": str(tmp_path_factory.getbasetemp()), "CA": certificate.read_text()}
        command = ["unshare", "--net", "--mount", "sh", "-ec", _BOOT]
        super().__init__(
            tmp_path_factory.mktemp("machine"), command, environment | boot | {"ADDRESS": address, "HUB": HUB}
        )
        self.wait_for_output("unplugged")
        ip(f"link add {self.cable} type veth peer name uplink netns {self.process.pid}")
        ip(f"address add {HUB} peer {address} dev {self.cable}")
        ip(f"link set {self.cable} up")
