from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ppmle.cli.datafile import DataFileError, Dialect, describe, read_data

CLEAN = "dose,count,group\n0.5,1200,a\n-1.25,30,b\n2,4,a\n"
TABLE = pd.DataFrame({"dose": [0.5, -1.25, 2], "count": [1200, 30, 4], "group": list("aba")})


@pytest.fixture
def read(tmp_path):
    def written(content, name="data.csv", **dialect):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(path, Dialect(**dialect))

    return written


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'dose,count,group\n"0,5",1200,a\n"-1,25",30,b\n2,4,a\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Trial 7\n\n" + CLEAN,
    "title with a comma": "Trial 7, second arm\n" + CLEAN,
    "title with many commas": "Trial 7, by Ann, Bo, Cy and Di, 2024\n" + CLEAN,
    "padded title": "Trial 7,,\nExported,2024,\n,,\n" + CLEAN,
    "comment": "# dose in mg, count per ml, group\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("a\n", "a\n\n,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "typeset minus": CLEAN.replace("-", "−"),
    "thousands with a comma": CLEAN.replace("1200", '"1,200"'),
    "thousands with a space": CLEAN.replace("1200", "1\u202f200"),
    "thousands with a point": "dose;count;group\n0,5;1.200;a\n-1,25;30;b\n2;4;a\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_gives_the_same_table(read, content):
    pd.testing.assert_frame_equal(read(content), TABLE)


REFUSED = {
    "": "empty",
    "x,y\n": "no rows under the header",
    "1,2\n3,4\n": "line 1 holds numbers where the columns' names belong",
    "x,x\n1,2\n": "repeats 'x'",
    "x,,z\n1,2,3\n": "column 2 holds values but has no name",
    "x,y\n1,2\n3,4,5\n6,7\n": "line 3 has 3 cells",
    "x,y\n1,5,2,5\n3,5,4,5\n": "decimal comma",
    "x,y,z\n1,2,3\n4,5\n": "line 3 has 2 cells",
    'x,y\n1,"2\n3,4\n': "quotes on line 2",
    "x,y\n1,2\n3,<0.5\n4,5\n": r"'<0.5' \(column y, line 3\)",
    "x,y\n1,12%\n3,15%\n": r"'12%' \(column y, line 2\)",
    "x,y\nmg,kg\n1,2\n3,4\n": r"'mg' \(column x, line 2\)",
    "x;y\n1.234;2\n5.678;4\n": "--decimal",
    'x,y\n"1,234",2\n5,4\n': "--decimal",
    "x;y\n1.5;2\n2,5;4\n": "has a decimal point, but '2,5'",
    "g,y\na,1\nb,2\nTotal,3\n": "line 4 .* total",
    "g,y\na,1\nb,2\nSource: the lab,\n": "line 4 .* note",
    "g,h\na,b\ng,h\na,c\n": "line 3 repeats the header",
    "x,y\n1,5 mg\n2,n/a\n3,7.5 mg\n": r"'5 mg' \(column y, line 2\) is a number with a unit",
    "x;y\n1;3,5°C\n2;-1 °C\n": "with a unit",
    "y\n500g\n2kg\n": "with a unit",
    "y\n5 µg/m³\n12 µg/m³\n4\n": "with a unit",
    "y\n120 mm Hg\n135 mm Hg\n": "with a unit",
    "y\n4.5 x10^9/L\n7 x10^9/L\n": "with a unit",
    "y\n30s\n2m\n1h\n": "with a unit",
    "y\n1 Tag\n3 Tage\n": "with a unit",
    "y\n1 day\n3 weeks\n": "with a unit",
    "y\n2024-01-02\n2024-13-01\n": "'2024-13-01' .* no date",
    "g,y\nZA,1\nNA,2\nKE,3\n": "or an abbreviation",
    "y\nUSD 10\nUSD 12.50\n": "with a unit",
    "y\n01/02/2024\n03/04/2024\n": r"'01/02/2024' \(column y, line 2\).* --date-order",
    "y\n24-01-15\n24-02-15\n": "--date-order dmy or mdy or ymd",
    "y\n13/01/2024\n14/01/2024\n01/15/2024\n": "'01/15/2024' .* no date like the others",
    "y\n2024-01-31\n2024-02-30\n": "'2024-02-30' .* no date",
    "y\n2024-01-31\n2024-02-03\nsoon\n": "'soon' .* no date",
    "y\n2024-01-31 10:00Z\n2024-01-31 11:00\n": "line 3.* no date like",
    f"y\n1/31/{(date.today().year + 20) % 100}\n": "century",
    "y\n\n1\n\n2\n\n3\n": "every other line is empty",
    "g,y\nEU,1\nNA,2\nAPAC,3\n": "or an abbreviation",
    "x,y\n1,2.5\n2,-999.0\n": r"-999 \(column y, line 3\) looks like a code",
    "g,y\nmale,1\nMale,2\n": "another spelling of 'male'",
    "g,y\ncafé,1\n".encode("cp1252"): "--encoding",
    CLEAN.encode("utf-16"): "--encoding",
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.items())
def test_a_doubtful_file_gets_a_message_that_names_the_cause(read, content, cause):
    with pytest.raises(DataFileError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "dialect", "expected"),
    [
        ("x;y\n1.234;2\n", {"decimal": ","}, [1234]),
        ("x;y\n1.234;2\n", {"decimal": "."}, [1.234]),
        ("x,y\n1,2\n-,3\n2,4\n", {"missing": ["-"]}, [1, np.nan, 2]),
        ("x,y\n1,2\n2,3\n3+,4\n", {"text": ["x"]}, ["1", "2", "3+"]),
        ("x,y\ncafé,1\n".encode("cp1252"), {"encoding": "cp1252"}, ["café"]),
        ("x   y\n1   2\n30  4\n", {"delimiter": " "}, [1, 30]),
        ("a,b\nx,y\n1,2\n", {"header_line": 2}, [1]),
        ("x\n1,5\n2,25\n3\n", {}, [1.5, 2.25, 3]),
        ("x,y\n1.5,2\n-999.0,3\n", {"missing": ["-999"]}, [1.5, np.nan]),
        ("x\n12345678901234567890\n", {}, ["12345678901234567890"]),
        ("x,y\nTRUE,1\nfalse,2\n", {}, [True, False]),
        ("x,y\nNone,1\nSome,2\n", {}, ["None", "Some"]),
        ("x,y\n1,2\nNA,3\n,4\n", {}, [1, np.nan, np.nan]),
        ("x;y\n01.02.2024;1,5\n", {"text": ["x"]}, ["01.02.2024"]),
        ("x\n\n1.5\n\n\n2.5\n\n", {}, [np.nan, 1.5, np.nan, np.nan, 2.5]),
        ('Trial 7\n\nx\na\n""\nb\n', {"header_line": 3}, ["a", np.nan, "b"]),
        ("Trial 7\nby Ann\n\nx\n1\n\n2\n3\n", {}, [1, np.nan, 2, 3]),
        ("x\n\nNA\n1\n2\n", {}, [np.nan, np.nan, 1, 2]),
        ("x\na\n\nb\n", {}, ["a", np.nan, "b"]),
        ("x\ncaf\u00e9\ncafe\u0301\n", {}, ["café", "café"]),
        ("x\nplacebo\n5 mg\n10 mg\n", {}, ["placebo", "5 mg", "10 mg"]),
        ("x\n5 mg\n10 mg\n", {"text": ["x"]}, ["5 mg", "10 mg"]),
        ("x\n1st\n2nd\n", {}, ["1st", "2nd"]),
        ("x\n3a\n3b\n", {}, ["3a", "3b"]),
        ("x\n1 Very bad\n2 Very good\n", {}, ["1 Very bad", "2 Very good"]),
        ("x\n1 - Yes\n2 - No\n", {}, ["1 - Yes", "2 - No"]),
        ("x\n2020 Fall\n2021 Spring\n", {}, ["2020 Fall", "2021 Spring"]),
        ("x\n9am\n1pm\n", {}, ["9am", "1pm"]),
        ("x\n001M\n002F\n", {}, ["001M", "002F"]),
        ("x\n1001-01-02\n1002-01-01\n", {}, ["1001-01-02", "1002-01-01"]),
        ("x\nAA\nAG\nNA\n", {}, ["AA", "AG", np.nan]),
        ("x\nCTRL\nTRT\nNA\n", {}, ["CTRL", "TRT", np.nan]),
        ("x\n18-24\n25-34\n", {}, ["18-24", "25-34"]),
        ("x\n40-47-84\n60-16-13\n", {}, ["40-47-84", "60-16-13"]),
        ("x\nEU\nNA\n", {"text": ["x"]}, ["EU", "NA"]),
        ("x\nEU\nNA\n", {"missing": ["NA"]}, ["EU", np.nan]),
        ("x\nmale\nNA\n", {}, ["male", np.nan]),
        ("x\n3\n999\n", {"missing": ["NA"]}, [3, 999]),
        ("x\n850\n999\n", {}, [850, 999]),
        (",x\n0,7\n1,8\n", {}, [7, 8]),
        ("x\n0.1234567890123456789\n1e-300\n-inf\n", {}, [0.12345678901234568, 1e-300, -np.inf]),
    ],
)
def test_a_column_has_the_values_that_were_meant(read, content, dialect, expected):
    pd.testing.assert_series_equal(
        read(content, **dialect)["x"], pd.Series(expected, name="x"), check_exact=True
    )


def test_a_workbook_with_a_title_and_an_offset_gives_the_same_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        TABLE.to_excel(book, index=False, startrow=3, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Trial 7"
        book.book.create_sheet("empty")
    pd.testing.assert_frame_equal(read_data(tmp_path / "data.xlsx"), TABLE)


def test_a_cell_that_is_merged_down_counts_in_each_of_its_rows(tmp_path):
    ordered = TABLE.sort_values("group", ignore_index=True)
    ordered.set_index(["group", "dose"]).to_excel(tmp_path / "data.xlsx", merge_cells=True)
    pd.testing.assert_frame_equal(read_data(tmp_path / "data.xlsx"), ordered, check_like=True)


def test_a_note_of_two_lines_does_not_repeat_its_observation(tmp_path):
    notes = pd.DataFrame({"y": [1.5, None, 2.5], "note": ["late", "and wet", "fine"]})
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        notes.to_excel(book, index=False)
        book.sheets["Sheet1"].merge_cells("A2:A3")
    with pytest.raises(DataFileError, match=r"line 3 .* merged number 1\.5"):
        read_data(tmp_path / "data.xlsx")


def test_merged_cells_add_no_rows(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        TABLE.to_excel(book, index=False, startrow=2)
        book.sheets["Sheet1"]["A1"] = "Trial 7"
        # A tall title, a last row of double height, and an empty area beside the table.
        for area in ("A1:C2", "A6:A7", "B6:B7", "C6:C7", "F3:F9"):
            book.sheets["Sheet1"].merge_cells(area)
    pd.testing.assert_frame_equal(read_data(tmp_path / "data.xlsx"), TABLE)


def test_stored_numbers_keep_their_value_beside_text_with_decimal_commas(tmp_path):
    pd.DataFrame({"x": [1.234, "2,5", 1e-7]}).to_excel(tmp_path / "data.xlsx", index=False)
    assert read_data(tmp_path / "data.xlsx")["x"].tolist() == [1.234, 2.5, 1e-7]


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        TABLE.head(1).to_excel(book, sheet_name="pilot", index=False)
        TABLE.to_excel(book, sheet_name="trial", index=False)
    with pytest.raises(DataFileError, match=r"'pilot' and 'trial' .* --sheet"):
        read_data(tmp_path / "data.xlsx")
    pd.testing.assert_frame_equal(read_data(tmp_path / "data.xlsx", Dialect(sheet="trial")), TABLE)


def test_parquet_keeps_a_named_index_and_gives_decimals_as_floats(tmp_path):
    stored = TABLE.assign(dose=[Decimal("0.5"), Decimal("-1.25"), Decimal(2)]).set_index("group")
    stored.to_parquet(tmp_path / "data.parquet")
    pd.testing.assert_frame_equal(read_data(tmp_path / "data.parquet"), TABLE, check_like=True)


@pytest.mark.parametrize("name", ["data.xlsx", "data.xls", "data.parquet"])
def test_a_file_that_is_not_what_its_suffix_says_is_refused(read, name):
    with pytest.raises(DataFileError, match="damaged"):
        read(CLEAN, name)


def test_the_description_counts_rows_and_missing_values(read):
    assert describe(read("x,y\n1,2\n,3\n")) == "2 rows of x and y; values missing: 1 in x"


DAYS = pd.to_datetime(["2024-02-01", None, "2023-12-25"])
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    *("%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y"),
    *("%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%a %d/%m/%Y"),
    "%d%b%Y:%H:%M:%S",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_arrive_as_dates(read, spelling):
    content = pd.DataFrame({"day": DAYS, "y": 1.5}).to_csv(index=False, date_format=spelling)
    assert read(content)["day"].tolist() == DAYS.tolist()


@pytest.mark.parametrize(
    ("content", "dialect", "expected"),
    [
        ("x\n01/02/2024\n", {"date_order": "dmy"}, ["2024-02-01"]),
        ("x\n1/2/2024\n", {"date_order": "mdy"}, ["2024-01-02"]),
        ("x\n24-01-15\n", {"date_order": "ymd"}, ["2024-01-15"]),
        ("x\n2024-01-02\n", {"date_order": "dmy"}, ["2024-01-02"]),
        ("x,y\n01/02/2024,25/02/2024\n", {}, ["2024-02-01"]),
        ("x\n1/31/69\n2/29/72\n1/2/03\n", {}, ["1969-01-31", "1972-02-29", "2003-01-02"]),
        ("x\n31-Jan-70\n", {}, ["1970-01-31"]),
        ("x\n01/01/2024\n02/02/2024\n", {}, ["2024-01-01", "2024-02-02"]),
        (
            "x\n2024-03-01T23:00+01:00\n2024-04-01T23:00+02:00\n",
            {},
            ["2024-03-01 22:00Z", "2024-04-01 21:00Z"],
        ),
    ],
)
def test_an_option_or_another_date_settles_a_date(read, content, dialect, expected):
    assert read(content, **dialect)["x"].tolist() == [pd.Timestamp(each) for each in expected]


def test_a_workbook_keeps_its_dates_its_gaps_and_its_numbers_that_are_names(tmp_path):
    times = [datetime(2024, 2, 1), datetime(2024, 2, 1, 9, 30), datetime(2024, 3, 4)]
    table = pd.DataFrame({"arm": ["none", 0.1, "high"], 0.25: [1e22, 2e22, 3e22], "when": times})
    table.to_excel(path := tmp_path / "data.xlsx", index=False)
    expected = {"arm": ["none", "0.1", "high"], "0.25": [1e22, 2e22, 3e22], "when": times}
    assert read_data(path).to_dict("list") == expected
    pd.DataFrame({"x": [0.1, None, 2.5]}).to_excel(path, index=False)
    np.testing.assert_array_equal(read_data(path)["x"], [0.1, np.nan, 2.5])
    assert read_data(path, Dialect(text=["x"]))["x"].dropna().tolist() == ["0.1", "2.5"]


def test_parquet_has_the_same_dates_and_accents_as_text(tmp_path):
    towns = ["Li\u00e8ge", "Lie\u0300ge"]
    stored = {"day": [date(2024, 2, 1)] * 2, "a": towns, "e\u0301": pd.Categorical(towns)}
    pd.DataFrame(stored).to_parquet(tmp_path / "data.parquet")
    found = read_data(tmp_path / "data.parquet")
    assert found["day"].dt.month.tolist() == [2, 2]
    assert {*found["a"], *found["\u00e9"], *found["\u00e9"].cat.categories} == {"Li\u00e8ge"}
