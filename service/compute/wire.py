"""Messages between the API and a compute process. Each is a header, followed by the bytes whose lengths it gives."""

import struct

GREETING = struct.Struct("!I")  # the compute process's pid
TASK = struct.Struct("!HHQ")  # the lengths of the route's path, the owner and the body
ANSWER = struct.Struct("!HQ")  # the HTTP status, and the length of the body
