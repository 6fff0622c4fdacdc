"""A program that installs conda packages. Its argument is the folder that holds py-rattler.

It reads its job as a line of JSON, and writes lines of JSON: the size of the download, or an error.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any


def _tell(**message: object) -> None:
    print(json.dumps(message), flush=True)


async def _install(job: dict[str, Any]) -> None:
    import rattler

    cache = Path(job["cache"])
    client = rattler.Client.default_client(max_retries=1)
    records = await rattler.solve(
        [job["channel"]],
        job["specs"],
        gateway=rattler.Gateway(cache / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    _tell(packages=len(records), bytes=sum(record.size or 0 for record in records))
    sys.stdin.read()  # the caller closes it once it has shown the size, above the progress bar
    await rattler.install(
        records,
        job["staged"],
        cache_dir=cache / "packages",
        client=client,
        alternative_target_prefix=job["final"],
    )
    if os.isatty(2):
        print(file=sys.stderr, flush=True)  # the bar leaves its line open


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    status = 0
    try:
        asyncio.run(_install(json.loads(input())))
    except KeyboardInterrupt:
        status = 1
    except Exception as error:  # py-rattler's errors have no other base in common
        _tell(error=str(error).strip())
        status = 1
    os._exit(status)  # py-rattler's threads can crash an interpreter that is shutting down
