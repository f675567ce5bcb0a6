from worker.cli import app

app(prog_name="bayesd-worker")
