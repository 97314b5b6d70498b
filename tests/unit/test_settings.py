"""Parsing and installation of `Settings`, and the absence of import-time reads of the environment."""

import dataclasses
import json
import logging
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import lookback
from lookback.errors import InputError
from lookback.settings import Settings, get_settings, install_settings

IMPORT_SCRIPT = """
import collections.abc, importlib, json, os, pkgutil, sys

package_directory = sys.argv[1]
sys.path.insert(0, os.path.dirname(package_directory))
reads, telemetry_values = [], []
# A read through one of these modules is attributed to its caller.
wrapper_modules = {"os", "collections.abc", "getpass", "__main__"}

def record_read(name):
    frame = sys._getframe()
    while frame and frame.f_globals.get("__name__") in wrapper_modules:
        frame = frame.f_back
    if frame and frame.f_code.co_filename.startswith(package_directory):
        reads.append(f"{frame.f_globals['__name__']}: {name}")

class RecordingEnviron(type(os.environ)):
    def __getitem__(self, name):
        record_read(name)
        return super().__getitem__(name)

    def __iter__(self):
        record_read("*")
        return super().__iter__()

class TelemetryProbe:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime":
            telemetry_values.append(os.environb.get(b"ORT_DISABLE_TELEMETRY", b"").decode())

os.environ.clear()
os.environ.__class__ = RecordingEnviron
sys.meta_path.insert(0, TelemetryProbe())
modules = [module.name for module in pkgutil.walk_packages([package_directory], "lookback.")]
for name in modules:
    importlib.import_module(name)
import_reads = reads.copy()
sys.modules["lookback.settings"].Settings.from_environment()
print(json.dumps([modules, import_reads, reads, telemetry_values]))
"""


def test_importing_every_module_reads_no_environment_variable():
    package_directory = Path(lookback.__file__).parent
    process = subprocess.run(
        [sys.executable, "-c", IMPORT_SCRIPT, package_directory], env={}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    modules, import_reads, all_reads, telemetry_values = json.loads(process.stdout)
    assert set(modules) >= {"lookback.__main__", "lookback.tasks", "lookback.services.audits.runner"}
    # Compiled pyarrow functions have no stack frame, so their own reads are attributed to the caller.
    assert [read for read in import_reads if ": PYARROW_" not in read] == []
    assert "lookback.settings: LOOKBACK_DATABASE_URL" in all_reads  # the detector works
    assert set(telemetry_values) == {"1"}


def test_empty_variables_select_defaults():
    settings = Settings.from_environment(
        dict.fromkeys(["LOOKBACK_LEASE_SECONDS", "LOOKBACK_SHARD_ROWS", "LOOKBACK_LOG_LEVEL", "LOOKBACK_OPS_MAIL"], "")
    )
    assert (settings.lease_duration, settings.shard_rows) == (timedelta(seconds=60), 250_000)
    assert (settings.log_level, settings.ops_recipients) == (None, ())


def test_variables_are_parsed():
    settings = Settings.from_environment(
        {
            "LOOKBACK_LEASE_SECONDS": "86400",
            "LOOKBACK_SHARD_ROWS": "1",
            "LOOKBACK_LOG_LEVEL": "debug",
            "LOOKBACK_OPS_MAIL": "a@example.com, b@example.com",
            "LOOKBACK_REDIS_URL": "redis://queue",
            "SUDO_USER": "ada",
        }
    )
    assert (settings.lease_duration, settings.shard_rows) == (timedelta(days=1), 1)
    assert (settings.log_level, settings.ops_recipients) == (logging.DEBUG, ("a@example.com", "b@example.com"))
    assert settings.require_broker_url() == "redis://queue"
    assert settings.actor.startswith("ada@")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("LOOKBACK_SHARD_ROWS", value) for value in ("0", "-5", "1.5", "1,000", "many")),
        *(("LOOKBACK_LEASE_SECONDS", value) for value in ("0", "86401")),
        ("LOOKBACK_LOG_LEVEL", "verbose"),
        ("LOOKBACK_ALLOW_REDIS_DATA_LOSS", "maybe"),
    ],
)
def test_invalid_value_error_names_variable_and_value(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*, got '{value}'"):
        Settings.from_environment({name: value})


@pytest.mark.parametrize(
    ("require_value", "name"),
    [
        (Settings.require_database_url, "LOOKBACK_DATABASE_URL"),
        (Settings.require_redis_url, "LOOKBACK_REDIS_URL"),
        (Settings.require_broker_url, "LOOKBACK_REDIS_URL"),
        (Settings.require_smtp_url, "LOOKBACK_SMTP_URL"),
        (Settings.require_sender_address, "LOOKBACK_MAIL_FROM"),
    ],
)
def test_missing_value_raises_only_when_required(require_value, name):
    settings = Settings.from_environment({})
    with pytest.raises(InputError, match=f"{name} is not set. For example: export {name}="):
        require_value(settings)


def test_repr_omits_secrets():
    names = ["DATABASE_URL", "REDIS_URL", "BROKER_URL", "SMTP_URL", "MODEL_TOKENS"]
    assert "hunter2" not in repr(Settings.from_environment({f"LOOKBACK_{name}": "hunter2" for name in names}))


@pytest.mark.parametrize(
    ("name", "value"), [("TOKEN_URL", ""), ("CLIENT_ID", ""), ("CLIENT_SECRET", ""), ("TOKEN_URL", "http://login.test")]
)
def test_incomplete_or_unencrypted_oauth_client_is_rejected(name, value):
    values = {"TOKEN_URL": "https://login.test/token", "CLIENT_ID": "lookback", "CLIENT_SECRET": "hunter2"}
    environment = {f"LOOKBACK_SMTP_{key}": text for key, text in values.items()}
    assert "hunter2" not in repr(Settings.from_environment(environment))
    with pytest.raises(InputError, match=f"LOOKBACK_SMTP_{name}"):
        Settings.from_environment(environment | {f"LOOKBACK_SMTP_{name}": value})


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SIGNING_KEY": "key.pem"}, "require LOOKBACK_SIGNING_CERTIFICATE"),
        ({"SIGNING_PASSPHRASE": "hunter2"}, "require LOOKBACK_SIGNING_CERTIFICATE"),
        ({"WEB_TLS_KEY": "key.pem"}, "requires LOOKBACK_WEB_TLS_CERTIFICATE"),
        (
            {"OIDC_ISSUER": "http://id.test", "OIDC_CLIENT_ID": "lookback", "OIDC_GROUPS": "risk=viewer"},
            "LOOKBACK_OIDC_ISSUER must have the form https://",
        ),
    ],
)
def test_key_without_certificate_or_unencrypted_issuer_is_rejected(variables, expected):
    with pytest.raises(InputError, match=expected):
        Settings.from_environment({f"LOOKBACK_{name}": value for name, value in variables.items()})


def test_settings_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Settings(actor="test").shard_rows = 1


def test_installed_settings_ignore_environment_changes_until_scope_ends(monkeypatch):
    monkeypatch.setenv("LOOKBACK_ACTOR", "first")
    with install_settings() as settings:
        monkeypatch.setenv("LOOKBACK_ACTOR", "second")
        with install_settings():
            assert get_settings() is settings
        assert get_settings().actor == "first"
    assert get_settings().actor == "second"
