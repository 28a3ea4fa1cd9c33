"""The pictures of schemes that use a disk."""

from collections import Counter

import pytest

import ctr
from ctr import plot
from ctr.model.scheme.flat import as_choice
from tests.ctr.plot.examples import texts
from tests.ctr.test_storage import random_case
from tests.stretch_oracle import loop


def labelled(picture, label):
    return [artist for axes in picture.axes for artist in axes.get_children() if artist.get_label() == label]


def test_the_disk_has_its_own_lines_and_its_own_scale():
    solution = ctr.solve(ctr.Tree.from_dict(loop(30, 36, 8, 40)), 52, gap=0, disk=5)
    written = [action for action in ctr.actions(solution.tree, solution.scheme) if action.kind.startswith("write")]
    [lines] = labelled(plot.reversal(solution), "on the disk")
    assert sorted(line[0, 1] for line in lines.get_segments()) == sorted(int(each.call[5:-1]) for each in written)
    [stairs] = labelled(plot.memory(solution), "disk")
    assert stairs.get_data().values.max() == solution.disk_peak > 0


def test_a_snapshot_on_the_disk_is_not_called_a_checkpoint():
    tree, ends = ctr.Tree.from_dict(loop(30, 36, 8, 40)).with_storage(disk=5), [("step", "step")]
    drawn = texts(plot.tree(tree, ctr.Scheme(stretches=ends, disk={"stretches": ends})))
    assert [text for text in drawn if text.endswith("on disk")] == ["cost 40; state on disk"]


def test_steps_that_are_taped_to_the_disk_are_set_apart():
    solution = ctr.solve(ctr.Tree.from_dict(loop(30, 36, 8, 40)), 80, gap=0, disk=0.1)
    [area] = labelled(plot.reversal(solution), "tape on the disk")
    assert sum(int(path.get_extents().height) for path in area.get_paths()) == 28
    assert "RECORD, 1 segment to the disk) x 98" in plot.listing(
        ctr.solve(ctr.Tree.from_dict(loop(100, 36, 8, 40)), 80, disk=0.1)
    )


@pytest.mark.parametrize("seed", range(0, 42, 7))
def test_every_picture_takes_any_scheme_and_the_listing_has_each_transfer(seed):
    _, tree, root = random_case(seed)
    scheme = ctr.Scheme.from_choice(tree, as_choice(tree, root))
    plot.tree(tree, scheme), plot.tree(tree, scheme, rows=2), plot.reversal(tree, scheme, by_call=True)
    kinds, listing = Counter(action.kind for action in ctr.actions(tree, scheme)), plot.listing(tree, scheme)
    for kind in "write tape", "read tape", "write state", "read arguments":
        assert listing.count(kind.upper().replace(" ", "_")) == kinds[kind]
