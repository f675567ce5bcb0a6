"""What the API and the workers share: settings, job kinds, records, the queue and stored files."""

# Written into every record and file. Increase it when their layout changes, and keep the older formats readable.
FORMAT_VERSION = 2
READABLE_FORMATS = range(1, FORMAT_VERSION + 1)
