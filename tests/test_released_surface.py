"""A program written against a release keeps working. Names, arguments and flags may be added, and never taken."""

import hashlib
import json
from pathlib import Path

import pytest
from surface import surface

STORED = Path(__file__).parent / "stored"
RELEASES = {file.stem: json.loads(file.read_text()) for file in STORED.glob("surface-*.json")}
FORMAT_1_SHA256 = "272e7a0f7ebd89f992262b2f5fda837203f8ec30c837a471ae6665c5b2b6ef38"


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.fixture(params=RELEASES)
def released(request):
    return RELEASES[request.param]


def assert_takes_the_same_calls(before, now, name):
    positions = [p["name"] for p in before if p["kind"] == "POSITIONAL_OR_KEYWORD"]
    assert [p["name"] for p in now if p["kind"] == "POSITIONAL_OR_KEYWORD"][: len(positions)] == positions, name
    remaining = {p["name"]: p for p in now}
    for old in before:
        new = remaining.pop(old["name"], None)
        assert new, f"{name} has lost {old['name']}"
        assert old["kind"].startswith("VAR") == new["kind"].startswith("VAR"), f"{name}: {old['name']}"
        assert old["default"] in (None, new["default"]), f"{name} has another default for {old['name']}"
    assert all(p["default"] or p["kind"].startswith("VAR") for p in remaining.values()), f"{name} needs more"


def test_every_name_and_argument_stays(released, today):
    for name, before in released["python"].items():
        now = today["python"][name]
        assert set(before.get("bases", [])) <= set(now.get("bases", [])), name
        assert_takes_the_same_calls(before.get("parameters", []), now.get("parameters", []), name)
        for member, parameters in before.get("members", {}).items():
            assert (parameters is None) == (now["members"][member] is None), f"{name}.{member}"
            assert_takes_the_same_calls(parameters or [], now["members"][member] or [], f"{name}.{member}")


def test_every_method_keeps_its_settings(released, today):
    for method, settings in released["methods"].items():
        assert settings.items() <= today["methods"][method].items(), method


def test_every_command_and_flag_stays(released, today):
    for name, before in released["commands"].items():
        now = today["commands"][name]
        assert now["arguments"] == before["arguments"], name
        for flag, old in before["options"].items():
            new = now["options"][flag]
            assert set(old["choices"]) <= set(new["choices"]), f"{name} {flag}"
            assert new | {"choices": None} == old | {"choices": None}, f"{name} {flag}"
        assert not any(option["required"] for flag, option in now["options"].items() if flag not in before["options"])


def test_the_files_of_format_1_are_those_that_its_release_wrote():
    folder, state = STORED / "format-1", hashlib.sha256()
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        state.update(file.relative_to(folder).as_posix().encode() + file.read_bytes())
    assert state.hexdigest() == FORMAT_1_SHA256
