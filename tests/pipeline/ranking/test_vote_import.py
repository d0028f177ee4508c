import json
import random
from collections import Counter

import pytest

from tiltyard.arena.vote_files import read_votes
from tiltyard.errors import InputError
from tiltyard.pipeline.app_users import AppUser, forget
from tiltyard.pipeline.ranking import vote_import
from tiltyard.records import battles

NAMES = ("best", "middle", "worst")
ONE = ["best,worst,tie"]


def drawn(count, seed=0):
    draw = random.Random(seed)
    return [",".join([*draw.sample(NAMES, 2), draw.choice(["left", "right", "tie"])]) for _ in range(count)]


def with_column(rows, cell):
    return [f"{row},{cell(number)}" for number, row in enumerate(rows)]


def edited(rows, place):
    left, right, winner, *more = rows[place].split(",")
    return [*rows[:place], ",".join([left, right, "left" if winner == "tie" else "tie", *more]), *rows[place + 1 :]]


ROWS = drawn(200)
TIMED = with_column(ROWS, lambda number: f"2025-01-31 {number // 60:02}:{number % 60:02}:30")


@pytest.fixture
def add(field, vote):
    return lambda rows, more_columns="": vote("\n".join(rows), more_columns)


@pytest.fixture
def stored(yard, field):
    names = {job.submission_id: name for job, name in zip(field, NAMES, strict=True)}

    def stored():
        with yard.platform.db.read() as db:
            return Counter(f"{names[each.left]},{names[each.right]},{each.winner}" for each in battles.voted(db))

    return stored


@pytest.mark.parametrize("place", [0, 77, None], ids=["top", "middle", "bottom"])
def test_a_file_that_grows_adds_only_its_new_rows(add, stored, place):
    rows = ROWS
    assert add(rows) == 200
    for more in (ONE, drawn(5, seed=1), ONE, drawn(500, seed=2)):
        rows = rows + more if place is None else rows[:place] + more + rows[place:]
        assert [add(rows), add(rows), add(ROWS)] == [len(more), 0, 0]
        assert stored() == Counter(rows)


@pytest.mark.parametrize(
    "changed",
    [sorted(ROWS), sorted(ROWS + ONE), sorted(ROWS + drawn(600, 1)), edited(ROWS, 50), ROWS[100:] + drawn(100, 1)],
    ids=["sorted", "sorted with one more", "sorted with many more", "edited", "a later period"],
)
def test_an_unclear_overlap_is_refused_whole(add, stored, changed):
    add(ROWS)
    with pytest.raises(InputError, match=r"overlaps one that was already imported.* add a battle_id column"):
        add(changed)
    assert stored() == Counter(ROWS)


def test_rows_with_times_are_known_in_any_order(add):
    assert add(TIMED[:5], ",timestamp") == 5
    assert add(sorted(TIMED), ",timestamp") == 195
    assert add(TIMED[9:12], ",timestamp") == 0
    with pytest.raises(InputError, match="lacks 1 of these 195 rows, such as one like line 52"):
        add(edited(TIMED, 50)[:195], ",timestamp")
    with pytest.raises(InputError, match="overlaps"):
        add([row.removesuffix(":30") for row in sorted(TIMED)], ",timestamp")


def test_separate_files_with_alike_rows_all_count(add, stored):
    files = [drawn(200, seed) for seed in range(12)]
    assert [add(rows) for rows in files] == [200] * 12
    assert add(files[3] + files[1] + ONE) == 1, "a file that joins two of them"
    assert stored().total() == 12 * 200 + 1


@pytest.mark.parametrize(("first", "second"), [(ONE * 40, ONE * 50), (ROWS[:3], ROWS[:4]), (ROWS[:2], ROWS[1::-1])])
def test_files_too_plain_to_tell_apart_are_refused_until_they_have_ids(add, first, second):
    add(first)
    with pytest.raises(InputError, match="overlaps"):
        add(second)
    assert [add(with_column(second, str), ",battle_id") for _ in range(2)] == [len(second), 0]


@pytest.mark.parametrize(("column", "cells"), [("voter", ("ann", "ben")), ("kind", ("human", "judge"))])
def test_the_same_choices_by_someone_else_are_new(add, column, cells):
    assert [add([f"{row},{cell}" for row in ROWS], f",{column}") for cell in cells] == [200, 200]


@pytest.mark.parametrize("column", ["judge", "battle_id", "left_reply"])
def test_a_column_that_the_stored_votes_lack_does_not_make_them_new(add, column):
    add(ROWS)
    assert [add(with_column(ROWS + ONE * more, str), f",{column}") for more in (0, 1, 2)] == [0, 1, 1]


def test_votes_that_release_0_2_0_stored_are_recognised(yard, field, add):
    """It read no `judge` column, and numbered a file's rows after their digest."""
    ids = {name: job.submission_id for job, name in zip(field, NAMES, strict=True)}
    old = [
        battles.Battle(battle_id=f"file-{'0a' * 10}-{number}", left=ids[left], right=ids[right], winner=winner)
        for number, (left, right, winner) in enumerate((row.split(",") for row in ROWS), 1)
    ]
    with yard.platform.db.append() as db:
        battles.add(db, old)
    assert add(with_column(ROWS + ONE, "expert_{}".format), ",judge") == 1


def test_a_forgotten_voters_votes_do_not_come_back(yard, add):
    add([f"{row},ann" for row in ROWS], ",voter")
    forget(yard.platform, AppUser(user="ann"))
    assert add([*(f"{row},ann" for row in ROWS), f"{ONE[0]},ben"], ",voter") == 1
    with yard.platform.db.read() as db:
        assert "ann" not in {each.voter for each in battles.voted(db)}


@pytest.mark.parametrize("kind", ["human", "judge"])
def test_alike_rows_with_other_texts_are_new(yard, field, tmp_path, kind):
    def add(*scenes):
        vote = {"left": "best", "right": "worst", "winner": "left", "left_reply": "Hi", "right_reply": ""}
        rows = [vote | {"kind": kind, "conversation": {"memory": each}} for each in scenes]
        (tmp_path / "votes").write_text(json.dumps(rows))
        return vote_import.import_votes(yard.platform, read_votes(tmp_path / "votes"))

    assert [add("a", "b"), add("c", "d", "e"), add("b", "f", "a")] == [2, 3, 1]


def test_an_id_that_is_stored_with_another_vote_is_refused(add):
    add(["best,worst,left,1"], ",battle_id")
    with pytest.raises(InputError, match="line 3: battle_id '1' is already stored with other sides or another vote"):
        add(["best,worst,left,2", "best,middle,left,1"], ",battle_id")


@pytest.mark.parametrize("earlier", [[], ROWS], ids=["first import", "grown file"])
def test_an_import_that_was_cut_short_is_finished_by_the_next(add, stored, monkeypatch, earlier):
    rows, store = earlier + drawn(30, seed=1), battles.add
    if earlier:
        add(earlier)
    with monkeypatch.context() as patched:
        patched.setattr(battles, "add", lambda db, part: store(db, part[:12]))
        assert add(rows) == 12
    assert add(rows) == 18
    assert stored() == Counter(rows)


def test_a_namesake_that_failed_is_not_meant(yard, add, stored):
    yard.act(yard.admitted(model_name="best"), "cancel")
    add(ONE)
    assert stored() == Counter(ONE)


def test_a_name_in_another_case_is_the_only_submission_of_that_name(yard, add, stored):
    assert add(["BEST,Worst,left"]) == 1
    assert stored() == {"best,worst,left": 1}
    yard.live(model_name="Best")
    with pytest.raises(InputError, match="line 2: several submissions are named 'BEST'"):
        add(["BEST,worst,tie"])
