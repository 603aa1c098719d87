import pytest

from megascale._common.text import csv_cell, decode, markdown, printable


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["HloModule é 日本\r\n", ""])
def test_a_file_reads_the_same_however_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_bytes_that_are_not_text_cost_only_themselves():
    assert decode(b"caf\xe9 au lait") == "caf\ufffd au lait"
    assert decode("cut".encode("utf-16")[:-1]) == "cu\ufffd"
