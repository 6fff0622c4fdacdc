"""`load` works in whatever process calls it: a daemon, a container's, or one that forks."""

import io
import os
import pwd
import signal
import subprocess
import sys
import tempfile

import pytest
from engine_support import script

import gpubuild
from gpubuild.engine import children
from gpubuild.engine.cache.store import cache_dir
from gpubuild.environment import Environment
from support import GPUBUILD

SOURCE = 'extern "C" int answer() { return 42; }'


def answer(name="hosted", **keywords):
    return gpubuild.load_inline(name, SOURCE, binding="none", **keywords).answer()


class Logger:
    """Has nothing but `write`."""

    text = ""

    def write(self, text):
        self.text += text


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


def test_any_standard_error_will_do(monkeypatch, capsys):
    logger = Logger()
    for stream in (logger, None, closed()):
        monkeypatch.setattr(sys, "stderr", stream)
        assert answer(verbose=True) == 42
    assert "gpubuild: built hosted.so" in logger.text
    assert capsys.readouterr().out == ""


def test_the_command_succeeds_when_nothing_reads_its_messages(work):
    work.write("m.cpp", SOURCE)
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as broken:
        command = [*GPUBUILD, "compile", "m.cpp", "-o", "m.so"]
        assert subprocess.run(command, cwd=work.root, stderr=broken).returncode == 0
    assert work.call("m.so") == 42


@pytest.fixture
def homeless(monkeypatch, tmp_path):
    def no_entry(uid):
        raise KeyError(uid)

    for name in ("HOME", "XDG_CACHE_HOME", "GPUBUILD_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", no_entry)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / f"gpubuild-cache-{os.geteuid()}"


def test_with_no_home_the_cache_is_a_private_temporary_folder(homeless, capsys):
    assert answer() == 42 and "built" in capsys.readouterr().err
    assert answer() == 42 and capsys.readouterr().err == ""
    assert homeless.stat().st_mode & 0o777 == 0o700 and not os.path.exists("~")


@pytest.mark.parametrize("kind", ["writable by all", "a link"])
def test_a_temporary_cache_that_others_could_fill_is_not_used(homeless, tmp_path, kind):
    if kind == "a link":
        homeless.symlink_to(tmp_path)
    else:
        homeless.mkdir()
        homeless.chmod(0o777)
    with pytest.raises(gpubuild.UsageError, match="not a private folder"):
        cache_dir(Environment.current())


def test_a_cache_in_an_unknown_home_is_a_warning_whose_fix_works(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", "~nosuchuser/cache")
    assert answer() == 42 and not list(tmp_path.iterdir())
    assert "fix: set GPUBUILD_CACHE_DIR to the full path" in capsys.readouterr().err
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(tmp_path))
    assert answer() == 42 and "warning" not in capsys.readouterr().err
    assert list(tmp_path.rglob("hosted.so"))


def collect_every_child(number, frame):
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


@pytest.fixture(params=[signal.SIG_IGN, collect_every_child], ids=["ignored", "collected"])
def sigchld(request):
    before = signal.signal(signal.SIGCHLD, request.param)
    yield request.param
    signal.signal(signal.SIGCHLD, before)


def test_success_and_failure_are_told_apart_whatever_handles_sigchld(sigchld):
    assert answer() == 42
    with pytest.raises(gpubuild.BuildError, match="undeclared"):
        gpubuild.load_inline("wrong", "int x = undeclared;", binding="none")
    assert signal.getsignal(signal.SIGCHLD) == sigchld


def test_every_kind_of_ending_survives_sigchld(sigchld):
    def status(*argv):
        with children.start(argv) as child:
            return child.wait().status

    assert status("sh", "-c", "exit 3") == 3
    assert status("sh", "-c", "kill -KILL $$") == -signal.SIGKILL
    with pytest.raises(FileNotFoundError):
        status("/no/such/program")


def test_a_thread_that_outlives_main_builds(work):
    code = f"""
        import threading
        def serve():
            threading.main_thread().join()
            import gpubuild
            print(gpubuild.load_inline("m", {SOURCE!r}, binding="none").answer())
            import asyncio
            from gpubuild.engine.waiting import run_loop
            print(run_loop(asyncio.to_thread(int, "7")))
        threading.Thread(target=serve).start()
    """
    env = {"GPUBUILD_REMOTE_CACHE": work.root / "team"}  # whose driver may refuse to be imported
    assert work.python(code, env).split() == ["42", "7"]


def test_a_child_forked_during_a_build_loads_and_its_exit_spoils_nothing(work):
    compiler = script(
        work.root / "cxx",
        f'case "$*" in *" -c "*) if mkdir {work.root}/stalled 2>/dev/null; then\n'
        f"  for i in $(seq 1200); do [ -e {work.root}/resume ] && break; sleep 0.05; done\n"
        'fi;; esac\nexec c++ "$@"',
    )
    code = f"""
        import faulthandler, os, sys, threading, time, gpubuild
        from gpubuild.jit import importing
        from gpubuild.machine.machine import Machine
        def load(name):
            source = {SOURCE!r} + f"int {{name}};"
            print(gpubuild.load_inline(name, source, binding="none").answer(), flush=True)
        def load_with_locks_held():
            with importing._lock, getattr(Machine.python, "lock", importing._lock):
                load("parent")
        thread = threading.Thread(target=load_with_locks_held)
        thread.start()
        while thread.is_alive() and not os.path.exists("stalled"):
            time.sleep(0.01)
        if not (child := os.fork()):
            faulthandler.dump_traceback_later(50, exit=True)
            Machine(gpubuild.environment.Environment.current(), None).python
            load("child")
            sys.exit()
        status = os.waitpid(child, 0)[1]
        open("resume", "w").close()
        thread.join()
        print(status)
    """
    assert work.python(code, env={"CXX": compiler}).split() == ["42", "42", "0"]
