"""Downloads a source distribution with pip's own finder and session: sdist.py NAME VERSION --dest FOLDER

`pip download` would run the package's build script to learn its name. This stops short of that, and still follows
the user's indexes, credentials and certificates.
"""

import pathlib
import shutil
import sys

from pip._internal.commands import create_command
from pip._internal.commands.download import DownloadCommand
from pip._vendor.packaging.version import Version


def download(name: str, version: str, folder: pathlib.Path) -> None:
    command = create_command("download")
    assert isinstance(command, DownloadCommand)
    with command.main_context():
        options, _ = command.parse_args(["--no-binary=:all:", "--no-input"])
        session = command.get_default_session(options)
        finder = command._build_package_finder(options=options, session=session, ignore_requires_python=True)
        links = [found.link for found in finder.find_all_candidates(name) if found.version == Version(version)]
        if not links:
            sys.exit(f"no index has a source distribution of {name} {version}")
        response = session.get(links[0].url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True)
        response.raise_for_status()
        with (folder / pathlib.Path(links[0].filename).name).open("wb") as file:
            shutil.copyfileobj(response.raw, file)


download(sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[4]))
