"""A file that djoin can't read as it is gets advice, which each test then follows."""

import json
import shutil
import subprocess

import pandas as pd
import pytest

import djoin

RECORDS = [{"k": 1, "code": "007"}, {"k": 2, "code": "008"}]


@pytest.mark.parametrize(
    "first", ["1,2.5,3", "2023,2024,2025", "-1,,1e-3", "1,NA,3", '"4","5","6"', "1;2,5;3", "1,2,3"]
)
def test_a_first_row_of_only_numbers(tmp_path, first):
    sep = ";" if ";" in first else ","
    (path := tmp_path / "a.csv").write_text(f"{first}\n7{sep}8{sep}9\n")
    with pytest.raises(djoin.InputError, match="Line 1 of .* header=None .* header=0"):
        djoin.read(path)
    for header in (None, 0):
        found, expected = djoin.read(path, header=header), pd.read_csv(path, sep=sep, header=header)
        assert (list(found.columns), len(found)) == (list(expected.columns), len(expected))


@pytest.mark.parametrize("header", ["0,1,2", ",0,1", "k,2023,2024", "1st,2nd,3rd"])
def test_a_header_may_have_numbers(tmp_path, header):
    (path := tmp_path / "a.csv").write_text(f"{header}\n7,8,9\n")
    assert djoin.read(path).compute().to_numpy().tolist() == [[7, 8, 9]]


@pytest.mark.parametrize("name", ["a.xlsx", "a.XLS", "a.ods"])
@pytest.mark.parametrize("format", [None, "csv"])
def test_a_spreadsheet_is_named(tmp_path, name, format):
    (tmp_path / name).write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(djoin.InputError, match=f"{name} is a spreadsheet.* pandas.read_excel"):
        djoin.read(tmp_path / name, format=format)


def test_a_spreadsheet_is_read_with_pandas(tmp_path):
    pytest.importorskip("openpyxl")
    pd.DataFrame(RECORDS).to_excel(path := tmp_path / "a.xlsx", index=False)
    with pytest.raises(djoin.InputError, match="pandas.read_excel"):
        djoin.join(path, pd.DataFrame({"k": [2]}))
    assert len(djoin.join(pd.read_excel(path), pd.DataFrame({"k": [2]}))) == 1


@pytest.fixture(params=[None, 2], ids=["one line", "pretty"])
def array(tmp_path, request):
    (path := tmp_path / "a.json").write_text(json.dumps(RECORDS, indent=request.param) + "\n")
    return path


def test_a_json_array_is_read_with_pandas(array):
    with pytest.raises(djoin.InputError, match="is a JSON array") as error:
        djoin.read(array)
    assert "pandas.read_json(path, dtype=False)" in str(error.value)
    frame = pd.read_json(array, dtype=False)
    assert list(djoin.join(frame, pd.DataFrame({"k": [1]})).compute().code) == ["007"]


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_a_json_array_is_converted_with_jq(array):
    with pytest.raises(djoin.InputError, match=r"jq -c '\.\[\]'"):
        djoin.read(array)
    array.write_bytes(subprocess.check_output(["jq", "-c", ".[]", array]))
    assert djoin.read(array).compute().to_dict("records") == RECORDS


def test_lines_of_arrays_are_not_taken_for_one_array(tmp_path):
    (path := tmp_path / "a.json").write_text("[1, 2]\n[3, 4]\n")
    with pytest.raises(djoin.InputError, match="Line 1 .* isn't one JSON object"):
        djoin.read(path)
