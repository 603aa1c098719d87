import pytest

from megascale._common.errors import InputError
from megascale._common.output import refuse_inside, staged_folder, write_text
from megascale._common.text import csv_cell, markdown, printable


def test_text_stays_text():
    assert printable("a\x1b[2J\u202eb\udcff\tc") == "a\\x1b[2J\\u202eb\\udcff\tc"
    assert markdown("all_to_all _x_ [a](b) @team\n|") == r"all_to_all \_x\_ \[a\](b) \@team \|"
    assert [csv_cell(v) for v in ("=1", " @a", -1.5, None, True)] == [
        "'=1",
        "' @a",
        -1.5,
        "",
        "true",
    ]


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "a" / "b") as stage:
        (stage / "half").write_text("x")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_link_is_written_through_and_the_input_is_not(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "file").read_text() == "new"
    with pytest.raises(InputError, match="into the input"):
        refuse_inside(tmp_path / "link", [tmp_path / "file"])
