"""Starting the web page."""

import sys
import threading
import webbrowser

from steeple.errors import InputError
from steeple.extras import lacking
from steeple.files import Place, as_path


def ui(folder: Place = ".", *, port: int = 0, registry: Place | None = None, browser: bool = True) -> None:
    """Serve the web page for a folder on loopback, until Ctrl-C. The link, with its token, goes to standard error.

    `registry` is as in `release`, but by default it is looked for in `folder`.
    """
    if problem := lacking("web", "fastapi", "uvicorn"):
        raise InputError(f"The web page {problem}")
    if not (root := as_path(folder).resolve()).is_dir():
        raise InputError(f"There is no folder {root}. Make it, or name another.")
    from steeple.serving.http import listen, run_until_stopped
    from steeple.web.app import site
    from steeple.web.door import Door
    from steeple.web.workspace import Workspace

    with listen("127.0.0.1", port) as listener:
        door = Door(port := listener.getsockname()[1])
        app, link = site(Workspace(root, registry), door), f"http://127.0.0.1:{port}/?token="
        told = f"Steeple is working in {root}. Open this link, and keep it to yourself:\n\n    {link}{door.token}\n"
        print(f"{told}\nCtrl-C closes the page. Its jobs go on.", file=sys.stderr, flush=True)
        if browser:  # Other users can read a command line, so that gets a token which works only once.
            threading.Thread(target=webbrowser.open, args=[link + door.ticket()], daemon=True).start()
        run_until_stopped(app, listener)
