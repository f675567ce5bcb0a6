import socket
import sys

from jobs.command_line import configure, loading

settings = configure()
with loading():
    from service.compute.parent import fork_compute_processes, warm_up

    warm_up()
fork_compute_processes(socket.socket(fileno=int(sys.argv[1])), settings)
