"""What passes between the API and a calculator. Each message is a header, then the bytes whose lengths it gives."""

import struct

GREETING = struct.Struct("!I")  # the calculator's process id
TASK = struct.Struct("!HHQ")  # the lengths of the route's path, the owner and the body
ANSWER = struct.Struct("!HQ")  # the HTTP status, and the length of the body
