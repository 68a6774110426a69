from steeple.cli.main import app

app(prog_name="steeple")
