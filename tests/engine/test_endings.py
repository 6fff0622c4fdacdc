"""A build ends even if a task swallows its cancellation, or a server stops answering."""

import asyncio
import contextlib

import pytest
from engine_support import Build, write_project

from gpubuild.engine import waiting
from gpubuild.engine.remote import cluster, shared
from gpubuild.engine.remote.cluster import Cluster
from gpubuild.errors import ToolchainError
from gpubuild.events import ignore

TOO_LONG = 60  # where a wait would be endless, it ends after this, so that the test fails


def test_a_build_that_ends_just_as_a_survey_does(work, monkeypatch):
    real_survey, real_aclose = Cluster._refresh_workers, Cluster.aclose
    surveys, closing = [], asyncio.Event()

    async def survey(self, client):
        surveys.append(client)
        if len(surveys) == 1:
            await real_survey(self, client)
        elif len(surveys) == 2:
            await closing.wait()
        else:
            raise OSError("the build is over, and the cluster is still being watched")

    async def aclose(self):
        closing.set()
        await asyncio.sleep(0)  # the survey returns, and the watcher has yet to hear of it
        await real_aclose(self)

    monkeypatch.setattr(Cluster, "aclose", aclose)
    monkeypatch.setattr(Cluster, "_refresh_workers", survey)
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0)
    monkeypatch.setattr(cluster, "_ANSWER_SECONDS", TOO_LONG)
    write_project(work)
    assert Build(work, executor="dask").notes == []
    assert work.call("out.so") == 11


def test_a_scheduler_that_connects_and_then_says_nothing(work, monkeypatch):
    async def survey(self, client):
        monkeypatch.setattr(cluster, "_ANSWER_SECONDS", TOO_LONG)  # for closing down
        await asyncio.sleep(TOO_LONG)

    monkeypatch.setattr(Cluster, "_refresh_workers", survey)
    monkeypatch.setattr(cluster, "_ANSWER_SECONDS", 1)
    write_project(work)
    with pytest.raises(ToolchainError, match="cannot reach the Dask scheduler"):
        Build(work, executor="dask")


def test_a_lookup_that_is_cancelled_as_its_answer_arrives(tmp_path, monkeypatch):
    async def main():
        answer = asyncio.get_running_loop().create_future()
        monkeypatch.setattr(shared, "_in_background", lambda work: answer)
        cache = shared.SharedCache(str(tmp_path), True, ignore)
        lookup = asyncio.ensure_future(cache.get("0" * 64, ()))
        await asyncio.sleep(0)
        answer.set_result(None)
        lookup.cancel()
        await asyncio.wait([lookup])
        return lookup.cancelled()

    assert asyncio.run(main())


def test_a_leftover_task_is_cancelled_until_it_ends():
    swallowed = []

    async def leftover():
        for _ in range(2):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(TOO_LONG)
                return
            swallowed.append(True)

    async def main():
        task = asyncio.ensure_future(leftover())
        await asyncio.sleep(0)
        return task

    assert waiting.run_loop(main()).done() and len(swallowed) == 2


def test_work_that_cannot_be_cancelled_is_abandoned(monkeypatch):
    class Deaf(asyncio.Future):
        def cancel(self, msg=None):
            return False

    async def main():
        await waiting.within(0.01, Deaf())

    monkeypatch.setattr(waiting, "_ABANDON_SECONDS", 0.1)
    with pytest.raises(asyncio.TimeoutError):
        waiting.run_loop(main())
