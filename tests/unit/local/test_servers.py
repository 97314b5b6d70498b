"""The choice of the Postgres programs, and the permissions of the file with the servers' password."""

import pytest

from lookback.local import servers


@pytest.mark.parametrize(("data_version", "expected"), [("15", "15"), ("17", "17"), (None, "17")])
def test_postgres_is_of_the_data_directorys_version_or_else_the_newest(tmp_path, monkeypatch, data_version, expected):
    for version in ("9.6", "15", "17"):
        (tmp_path / version / "bin").mkdir(parents=True)
        (tmp_path / version / "bin/postgres").touch(0o755)
    monkeypatch.setattr(servers, "POSTGRES_ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "17/bin" if data_version else tmp_path))
    assert servers.find_executable("postgres", data_version) == str(tmp_path / expected / "bin/postgres")


def test_env_file_is_private_even_if_it_replaces_a_public_one(tmp_path):
    (path := tmp_path / "env").touch()
    path.chmod(0o644)
    servers.LocalServers(None, None, {"LOOKBACK_REDIS_URL": "redis://:secret@127.0.0.1"}).write_env_file(path)
    assert path.read_text() == "export LOOKBACK_REDIS_URL=redis://:secret@127.0.0.1\n"
    assert path.stat().st_mode & 0o777 == 0o600
