"""The settings that the Dockerfile and docker-compose.yml give a container."""

import re

import yaml

from tests.running_service import ROOT


def compose_services(**shell):
    """As Compose reads them when `shell` holds the user's variables."""
    text = (ROOT / "docker-compose.yml").read_text()
    services = yaml.safe_load(re.sub(r"\$\{(\w+):-(.*?)}", lambda found: shell.get(found[1]) or found[2], text))[
        "services"
    ]
    for service in services.values():
        given = {
            name: shell.get(name) if value is None else value for name, value in service.get("environment", {}).items()
        }
        service["environment"] = {name: str(value) for name, value in given.items() if value is not None}
    return services


def image_environment():
    lines = re.findall(r"^ENV (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    return dict(pair.split("=", 1) for line in lines for pair in line.split())
