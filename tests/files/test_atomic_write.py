import errno
import itertools
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from prodromal import InputError
from prodromal.files import temporary_directories
from prodromal.files.atomic_write import (
    lock_output_directory,
    mark_for_deletion,
    recover_directory,
    stage_outputs,
    validate_output_files,
)
from prodromal.files.temporary_directories import create_temporary_directory


def test_a_failed_write_leaves_the_previous_output_and_no_temporary_file(tmp_path):
    (tmp_path / "result.txt").write_text("earlier")
    with (
        pytest.raises(InputError, match="No space left"),
        stage_outputs(tmp_path) as staging_directory,
    ):
        (staging_directory / "result.txt").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"result.txt": "earlier"}


def test_a_new_directory_appears_atomically_and_other_files_remain(tmp_path):
    directory = tmp_path / "a" / "b"
    for name in ("one", "two"):
        with stage_outputs(directory) as staging_directory:
            (staging_directory / name).touch()
            assert not (directory / name).exists()
    assert sorted(path.name for path in directory.iterdir()) == ["one", "two"]


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    (tmp_path / "in.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "in.csv")
    with pytest.raises(InputError, match="is an input"):
        validate_output_files([tmp_path / "link.csv"], inputs=[tmp_path / "in.csv"])
    with pytest.raises(InputError, match="is a file, not a directory"):
        validate_output_files([tmp_path / "in.csv" / "report.html"])


@pytest.mark.parametrize("target", ["absent", "link"])
@pytest.mark.parametrize("name", ["link", "link/report.html", "link/deeper/report.html"])
def test_a_broken_link_raises_and_is_unchanged(tmp_path, name, target):
    (tmp_path / "link").symlink_to(target)
    message = f"link is a link to {target}, which does not exist"
    with pytest.raises(InputError, match=message):
        validate_output_files([tmp_path / name])
    for context_manager in (stage_outputs, lock_output_directory):
        with pytest.raises(InputError, match=message), context_manager(tmp_path / name):
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


def test_a_name_that_is_too_long_raises(tmp_path):
    long_path = tmp_path / ("x" * 300)
    with pytest.raises(InputError, match="name too long"):
        validate_output_files([long_path], inputs=[long_path])


NAMES = ("report.html", "metrics.csv", "run.json", "sub-1/anat/image.nii")


def write_files(directory, text):
    with stage_outputs(directory) as staging_directory:
        (staging_directory / "sub-1/anat").mkdir(parents=True)
        for name in NAMES:
            (staging_directory / name).write_text(text)
        mark_for_deletion(staging_directory, "extra.csv")


def read_visible_files(directory):
    return {name: (directory / name).read_text() for name in NAMES if (directory / name).exists()}


def list_files(directory):
    return {
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    }


def patch_rename(patch, rename_index, action):
    """Call `action` in place of the rename with index `rename_index`."""
    counter = itertools.count()
    for name in ("replace", "rename"):
        method = getattr(Path, name)
        patch.setattr(
            Path,
            name,
            lambda *paths, method=method: (
                action() if next(counter) == rename_index else method(*paths)
            ),
        )


@pytest.mark.parametrize("rename_index", range(11))
def test_a_kill_between_any_two_renames_mixes_nothing_and_loses_nothing(
    tmp_path, monkeypatch, rename_index
):
    directory, snapshot = tmp_path / "out", tmp_path / "left"
    write_files(directory, "old")
    (directory / "extra.csv").write_text("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # The copy is what a kill at this moment would leave.
        patch_rename(
            patch,
            rename_index,
            lambda: shutil.copytree(directory, snapshot) and raise_error(KeyboardInterrupt),
        )
        write_files(directory, "new")
    assert read_visible_files(directory) == dict.fromkeys(NAMES, "old")  # after Ctrl-C
    assert list_files(directory) == {*NAMES, "extra.csv"}
    assert len(set(read_visible_files(snapshot).values())) <= 1
    assert "report.html" not in read_visible_files(snapshot) or len(
        read_visible_files(snapshot)
    ) == len(NAMES)
    recover_directory(snapshot)
    assert read_visible_files(snapshot) == dict.fromkeys(
        NAMES, "new" if rename_index > 1 else "old"
    )
    assert list_files(snapshot) == {*NAMES, *["extra.csv"] * (rename_index <= 1)}


def raise_error(error):
    raise error


def test_a_directory_is_never_replaced_by_a_file(tmp_path):
    (tmp_path / "run.json").mkdir()
    (tmp_path / "run.json" / "notes").touch()
    with pytest.raises(InputError, match=r"run\.json is a directory"):
        write_files(tmp_path, "new")
    assert list_files(tmp_path) == {"run.json/notes"}


def test_concurrent_writers_leave_the_complete_output_of_one(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(write_files, tmp_path / "out"), map(str, range(40))))
    assert len(set(read_visible_files(tmp_path / "out").values())) == 1
    assert list_files(tmp_path) == {f"out/{name}" for name in NAMES}


def test_only_stale_temporary_directories_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with create_temporary_directory() as live_directory:
        (live_directory / "image.npy").touch()
        stale_directory = shutil.copytree(
            live_directory, live_directory.with_name(live_directory.name[:-1] + "7")
        )
        stale_directory.with_suffix(".lock").touch()
        with create_temporary_directory() as second_directory:
            assert (
                second_directory != live_directory
                and (live_directory / "image.npy").exists()
                and not stale_directory.exists()
            )
            assert second_directory.stat().st_mode & 0o077 == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_a_file_system_without_locks_is_written_and_live_directories_remain(
    tmp_path, monkeypatch, error_number
):
    monkeypatch.setattr("fcntl.flock", lambda *_: raise_error(OSError(error_number, "no locks")))
    with lock_output_directory(tmp_path), stage_outputs(tmp_path) as staging_directory:
        (staging_directory / "first").touch()
        write_files(tmp_path, "second")
    assert list_files(tmp_path) == {"first", *NAMES}


def test_a_replaced_file_keeps_its_mode_and_a_link_keeps_its_target(tmp_path):
    directory, target = tmp_path / "out", tmp_path / "private" / "target.csv"
    write_files(directory, "old")
    target.parent.mkdir(0o700)
    (directory / "metrics.csv").rename(target)
    (directory / "metrics.csv").symlink_to(target)
    for path in (target, directory / "run.json"):
        path.chmod(0o600)
    write_files(directory, "new")
    assert (directory / "metrics.csv").is_symlink() and target.read_text() == "new"
    assert {path.stat().st_mode & 0o777 for path in (target, directory / "run.json")} == {0o600}
    assert list(target.parent.iterdir()) == [target]


def test_files_on_a_drive_without_inodes_are_compared_by_path(tmp_path, monkeypatch):
    input_path, output_path = tmp_path / "in.csv", tmp_path / "out.csv"
    input_path.touch()
    output_path.touch()
    status = input_path.stat()
    monkeypatch.setattr(Path, "stat", lambda _: os.stat_result((status[0], 0, *status[2:])))
    validate_output_files([output_path], inputs=[input_path])
    with pytest.raises(InputError, match="is an input"):
        validate_output_files([input_path], inputs=[input_path])


def test_a_staging_directory_on_windows_inherits_its_permissions(tmp_path, monkeypatch):
    monkeypatch.setattr(temporary_directories, "sys", SimpleNamespace(platform="win32"))
    (tmp_path / "default").mkdir()
    with stage_outputs(tmp_path / "out") as staging_directory:
        assert staging_directory.parent.stat().st_mode == (tmp_path / "default").stat().st_mode
