"""FastAPI routes that only validate bayesd's request bodies. Run by bayesd's Python, on an inherited socket."""

import socket
import sys

import uvicorn
from fastapi import FastAPI

from service.endpoints.catalogue import ENDPOINTS
from service.server import server_config


def validating(model):
    async def route(body: model):
        return {}

    return route


if __name__ == "__main__":
    descriptor, *paths = sys.argv[1:]
    app = FastAPI(openapi_url=None)
    for path in paths:
        app.post(path)(validating(ENDPOINTS[path].request))
    uvicorn.Server(server_config(app)).run([socket.socket(fileno=int(descriptor))])
