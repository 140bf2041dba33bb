"""Drives the official Hugging Face client against the tests' local Hub, and refuses to talk to any other.

usage: HF_ENDPOINT=http://127.0.0.1:PORT hub_client.py upload|download FOLDER TAG
"""

import os
import sys
from pathlib import Path
from typing import Any

REPOSITORY = "org/model"


def stay_on_this_machine(event: str, arguments: tuple[Any, ...]) -> None:
    host = {"socket.getaddrinfo": lambda: arguments[0], "socket.connect": lambda: arguments[1][0]}.get(event)
    if host and host() != "127.0.0.1":
        raise PermissionError(f"{host()} is not the local Hub")


def main(action: str, folder: Path, tag: str) -> None:
    if not os.environ.get("HF_ENDPOINT", "").startswith("http://127.0.0.1:"):
        sys.exit("HF_ENDPOINT does not name the local Hub")
    sys.addaudithook(stay_on_this_machine)
    # The client reads these when it is imported. Without Xet, it uploads through Git LFS.
    os.environ.update(HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1")
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    if action == "download":
        api.snapshot_download(REPOSITORY, revision=tag, local_dir=folder)
        return
    api.create_repo(REPOSITORY, private=True, exist_ok=True)
    head = api.list_repo_refs(REPOSITORY).branches[0].target_commit
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    stale = set(api.list_repo_files(REPOSITORY, revision=head)) - set(files) - {".gitattributes"}
    changes = [*map(CommitOperationDelete, stale), *(CommitOperationAdd(*file) for file in files.items())]
    commit = api.create_commit(REPOSITORY, changes, commit_message=f"Release {tag}", parent_commit=head)
    api.create_tag(REPOSITORY, tag=tag, revision=commit.oid)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
