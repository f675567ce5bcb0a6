"""Where callbacks may go, and the secrets that sign them."""

import base64
import secrets
from typing import Any

import httpx
from redis import Redis

from bayesd.core.errors import InputError
from jobs.settings import Settings

_SECRETS = "bayesd:callback-secrets"
_SECRET_PREFIX = "whsec_"


def allowed_url(text: str, settings: Settings) -> httpx.URL:
    """Parse and check a callback URL. The library that will connect also parses it, so both see the same host."""
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo or not 0 < (url.port or 1) < 2**16:
        message = "`callback_url` must be an http:// or https:// address, with no user or password."
        raise InputError(message, pointer="/callback_url")
    host = url.raw_host.decode()
    written, port = f"[{host}]" if ":" in host else host, url.port or (443 if url.scheme == "https" else 80)
    if not {host, written, f"{written}:{port}"} & {
        entry.strip().lower() for entry in (settings.callback_hosts or "").split(",")
    }:
        message = f"Callbacks may not go to `{host[:100]}`. Ask the operator to list it in BAYESD_CALLBACK_HOSTS."
        raise InputError(message, pointer="/callback_url")
    return url


def secret_of(owner: str, redis: Redis, settings: Settings) -> str:
    """The owner's signing secret. Each owner has a separate one, unless the operator sets one for all."""
    if settings.callback_secret:
        return settings.callback_secret.get_secret_value()
    redis.hsetnx(_SECRETS, owner, _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode())
    stored: Any = redis.hget(_SECRETS, owner)
    return str(stored.decode())
