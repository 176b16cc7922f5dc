"""What becomes of the copies of `files` when their runs have ended."""

import errno
import os
import shlex
import shutil

import pytest

from pipeline.experiment.copies import MIN_SHARED_BYTES, share_unchanged
from pipeline.experiment.order import Order
from pipeline.study.base import validate
from pipeline.study.model import CampaignSpec

MESH = b"m" * MIN_SHARED_BYTES


def study_of(script):
    experiment = {"command": shlex.join(["sh", "-c", f"{script}; echo final 1"]), "patterns": r"final (?P<score>\S+)"}
    return validate(CampaignSpec, {"experiment": {**experiment, "files": ["case"]}, "parameters": {"x": 1}}, "study")


@pytest.fixture
def finished(execute, tmp_path):
    """Run a script through a keeper, and give the copy of `case` that it leaves."""
    (tmp_path / "case").mkdir()
    (tmp_path / "case" / "mesh").write_bytes(MESH)
    (tmp_path / "case" / "deck").write_text("small")

    def finished(name, script="true"):
        ran = execute(study_of(script), tmp_path, tmp_path, {})
        assert ran.outcome.score == 1
        return ran.folder.rename(tmp_path / name) / "case"

    return finished


def test_finished_runs_share_one_read_only_copy_of_a_large_input_that_they_left_unchanged(finished, tmp_path):
    first, second = finished("first"), finished("second")
    assert (second / "mesh").samefile(first / "mesh") and (second / "mesh").read_bytes() == MESH
    assert not (second / "mesh").stat().st_mode & 0o222
    assert not (second / "deck").samefile(first / "deck")
    assert not any((first / "mesh").samefile(frozen) for frozen in (tmp_path / "out" / "inputs").iterdir())


def test_a_solver_that_writes_to_its_input_changes_no_other_copy(finished):
    same_size_and_time = "cp -p case/mesh old; printf X | dd of=case/mesh conv=notrunc; touch -r old case/mesh"
    before, writer, after = finished("before"), finished("writer", same_size_and_time), finished("after")
    assert [(case / "mesh").read_bytes() for case in (before, writer, after)] == [MESH, b"X" + MESH[1:], MESH]


def test_an_edit_in_a_finished_runs_folder_does_not_reach_later_runs(finished):
    edited = finished("edited") / "mesh"
    edited.chmod(0o644)
    edited.write_bytes(b"X" * len(MESH))
    first, second = finished("first", "grep -q m case/mesh || exit"), finished("second")
    assert (first / "mesh").read_bytes() == MESH and (first / "mesh").samefile(second / "mesh")


@pytest.mark.parametrize("script", ["rm -r case; ln -s HOME/case case", "ln -f HOME/case/mesh case/mesh"])
def test_the_users_own_file_is_left_alone_if_the_solver_links_to_it(finished, tmp_path, script):
    original = tmp_path / "case" / "mesh"
    before = original.stat()
    finished("linker", script.replace("HOME", str(tmp_path)))
    assert (original.stat().st_mode, original.stat().st_ino) == (before.st_mode, before.st_ino)


def stopped_run(tmp_path, name, **fields):
    frozen = tmp_path / "frozen"
    frozen.write_bytes(MESH)
    (folder := tmp_path / name).mkdir()
    shutil.copy(frozen, folder / "mesh")
    share_unchanged(
        Order(name, study_of("true"), tmp_path, {}, 1, folder, folder, inputs={"mesh": frozen}, **fields), None
    )
    return folder / "mesh"


def test_a_file_that_ranks_may_still_have_open_is_never_the_shared_one(tmp_path):
    assert stopped_run(tmp_path, "first", launcher=["srun"]).stat().st_nlink == 1
    assert stopped_run(tmp_path, "second").samefile(stopped_run(tmp_path, "third", launcher=["srun"]))


@pytest.mark.parametrize(("most_links", "files"), [(1, 6), (4, 2)])
def test_runs_keep_their_inputs_where_hard_links_are_limited(tmp_path, monkeypatch, most_links, files):
    def link(source, target, real=os.link):
        if source.stat().st_nlink >= most_links:
            raise OSError(errno.EMLINK, "Too many links")
        real(source, target)

    monkeypatch.setattr(os, "link", link)
    copies = [stopped_run(tmp_path, f"run{index}") for index in range(6)]
    assert all(os.listdir(copy.parent) == ["mesh"] and copy.read_bytes() == MESH for copy in copies)
    assert len({copy.stat().st_ino for copy in copies}) == files
