"""Pictures of a finished job. Matplotlib is slow to import, so import these modules only when drawing."""

# Lets an SVG or the report style itself and hold images, but not run, fetch or submit anything.
CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
