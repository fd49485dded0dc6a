"""Following edits to a folder."""

import errno
import shutil
import time

import pytest
import yaml

from koordlet.cluster import manifests
from koordlet.cluster.manifests import ManifestSource
from koordlet.manifests import folder
from tests.cluster.kit import node, nodeslo, percent, pod, pod_names, reasons
from tests.support.apiserver import wait_for


def write(path, *objects):
    path.write_text(yaml.safe_dump_all(objects))


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(manifests, "POLL_S", 3600)  # so that only inotify can bring an edit
    write(tmp_path / "node.yaml", node())
    write(tmp_path / "slo.yaml", nodeslo(), pod("beside"))
    source = ManifestSource(tmp_path, "n1")
    source.load()
    return source


def catch_up(tmp_path, source):
    """Returns once the source has seen everything that was done before."""
    mark = str(time.monotonic())
    write(tmp_path / "node.yaml", node(labels={"mark": mark}))
    wait_for(lambda: source.inputs().state.node.metadata.labels == {"mark": mark})


def test_an_edit_parses_one_file_and_replaces_one_object(tmp_path, source, follow, monkeypatch):
    before, parsed, read_contents = source.inputs().state, [], folder.read_contents
    monkeypatch.setattr(folder, "read_contents", lambda data: parsed.append(data) or read_contents(data))
    readings = follow(source)

    write(tmp_path / "slo.yaml", nodeslo(percent=200), pod("beside"))

    [reading] = wait_for(lambda: readings)
    assert (percent(source), len(parsed)) == (200, 1)
    assert reading.state.node is before.node
    assert reading.state.pods[0] is before.pods[0]


def test_a_new_comment_is_no_change(tmp_path, source, follow):
    readings = follow(source)

    with (tmp_path / "slo.yaml").open("a") as file:
        file.write("# a remark\n")
    time.sleep(0.1)
    catch_up(tmp_path, source)

    assert len(wait_for(lambda: readings)) == 1


def test_correcting_1_to_true_is_a_change(tmp_path, source, follow):
    follow(source)
    for value in (1, True):
        write(tmp_path / "slo.yaml", nodeslo(percent=value))
        wait_for(lambda value=value: percent(source) is value)


@pytest.mark.parametrize(
    "broken", ["kind: [", "", yaml.safe_dump_all([nodeslo(), pod("beside", cpu="x")])], ids=str.__len__
)
def test_the_last_good_version_stays(tmp_path, source, follow, monkeypatch, broken):
    monkeypatch.setattr(manifests, "DELETION_DELAY_S", 0)
    before = source.inputs().state
    follow(source)

    (tmp_path / "slo.yaml").write_text(broken)

    [notice] = wait_for(lambda: source.inputs().notices)
    assert "the last good version stays" in notice.message
    assert source.inputs().state is before

    write(tmp_path / "slo.yaml", nodeslo(percent=5))
    wait_for(lambda: (percent(source), pod_names(source), reasons(source)) == (5, [], []))


@pytest.mark.parametrize("mend", [lambda path: write(path, pod()), lambda path: path.unlink()])
@pytest.mark.parametrize("text", ["kind: [", ""])
def test_incomplete_until_a_file_that_was_never_good_is_mended(tmp_path, source, follow, mend, text):
    follow(source)
    (tmp_path / "new.yaml").write_text(text)
    wait_for(lambda: not source.inputs().state.complete)
    catch_up(tmp_path, source)
    assert (source.inputs().state.complete, reasons(source)) == (False, ["InvalidManifest"])

    mend(tmp_path / "new.yaml")

    wait_for(lambda: source.inputs().state.complete)


def test_a_half_written_file_is_not_read(tmp_path, source, follow):
    readings = follow(source)
    catch_up(tmp_path, source)

    with (tmp_path / "slo.yaml").open("w") as file:
        file.write(yaml.safe_dump(nodeslo(percent=2)).rstrip())
        file.flush()
        catch_up(tmp_path, source)
        assert percent(source) == 100
        file.write("50\n")

    wait_for(lambda: percent(source) == 250)
    assert all(reading.notices == () for reading in readings)


def test_a_file_that_is_empty_for_a_moment_gives_no_warning(tmp_path, source, follow, monkeypatch):
    monkeypatch.setattr(folder, "BLANK_DELAY_S", 60)
    (tmp_path / "slo.yaml").write_text("")

    follow(source)
    catch_up(tmp_path, source)

    assert (percent(source), reasons(source)) == (100, [])


def test_delete_then_rename_is_no_deletion(tmp_path, source, follow, monkeypatch):
    monkeypatch.setattr(manifests, "DELETION_DELAY_S", 60)  # however slow this machine is
    readings = follow(source)
    write(tmp_path / ".new", nodeslo(percent=3), pod("beside"))

    (tmp_path / "slo.yaml").unlink()
    catch_up(tmp_path, source)
    (tmp_path / ".new").rename(tmp_path / "slo.yaml")

    wait_for(lambda: percent(source) == 3)
    assert all(reading.state.nodeslo and reading.state.pods for reading in readings)


def test_a_deleted_file_deletes_its_objects(tmp_path, source, follow):
    follow(source)

    (tmp_path / "slo.yaml").unlink()

    wait_for(lambda: (percent(source), pod_names(source)) == (None, []))
    assert (source.inputs().state.complete, reasons(source)) == (True, [])


def test_a_copy_does_not_displace_the_object_in_force(tmp_path, source, follow):
    follow(source)

    write(tmp_path / "a-copy.yaml", nodeslo(percent=1))

    wait_for(lambda: reasons(source) == ["DuplicateObject"])
    assert percent(source) == 100


def test_a_config_map_volume(tmp_path, source, follow):
    def project(value):
        (tmp_path / f"..{value}").mkdir()
        write(tmp_path / f"..{value}/slo.yaml", nodeslo(percent=value))
        (tmp_path / "..data_tmp").symlink_to(f"..{value}")
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    project(1)
    (tmp_path / "slo.yaml").unlink()
    (tmp_path / "slo.yaml").symlink_to("..data/slo.yaml")
    follow(source)
    wait_for(lambda: percent(source) == 1)

    project(2)

    wait_for(lambda: percent(source) == 2)


@pytest.mark.parametrize("inotify", [True, False])
def test_a_folder_that_goes_and_comes_back(tmp_path, follow, monkeypatch, inotify):
    def exhausted():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(manifests, "POLL_S", 0.05)
    if not inotify:
        monkeypatch.setattr(folder, "INotify", exhausted)
    place, spare = tmp_path / "place", tmp_path / "spare"
    place.mkdir()
    write(place / "a.yaml", node(), nodeslo())
    shutil.copytree(place, spare)
    write(spare / "a.yaml", node(), nodeslo(percent=9))
    source = ManifestSource(place, "")
    follow(source)
    wait_for(lambda: percent(source) == 100)

    place.rename(tmp_path / "away")
    wait_for(lambda: reasons(source) == ["InvalidManifest"])
    assert percent(source) == 100

    spare.rename(place)
    wait_for(lambda: (percent(source), reasons(source)) == (9, []))


def test_an_ended_pods_file_is_not_polled_but_its_edit_is_seen(tmp_path, source, follow, monkeypatch):
    write(tmp_path / "done.yaml", pod("done") | {"status": {"phase": "Succeeded"}})
    follow(source)
    catch_up(tmp_path, source)
    assert (pod_names(source), source.inputs().state.ended) == (["beside"], {"default/done": "Succeeded"})
    looked_at, read_file = set(), folder.Folder._read_file
    monkeypatch.setattr(folder.Folder, "_read_file", lambda *args: looked_at.add(args[1]) or read_file(*args))

    catch_up(tmp_path, source)
    assert looked_at == {"node.yaml", "slo.yaml"}

    write(tmp_path / "done.yaml", pod("done"))
    wait_for(lambda: pod_names(source) == ["beside", "done"])
