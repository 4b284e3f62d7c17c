import datetime
import struct
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpinn.cli.fit_columns import Request
from fpinn.cli.fit_tables import find_curves
from fpinn.cli.fit_where import Condition
from fpinn.inverse.clock import Clock
from fpinn.io.tables import files
from fpinn.io.tables.files import read_cells

CLEAN = "time,value\n0,1.5\n1,2.25\n2,1234.5\n3,8\n"
LONG = "strain,dose,time,od\nA,0,0,1\nA,0,1,2\nB,0,0,3\nB,0,1,4\nA,0.5,0,5\nA,0.5,1,6\n"
PLATE_MAP = "<>,1,2,3,4\n" + "".join(f"{row},0.2,0.3,0.1,0.2\n" for row in "ABCD")


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def write(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    def workbook(rows, change=lambda sheet: None):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        change(book.active)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def curves_in(path, decimal=None, sheet=None, encoding=None, where=(), **options):
    cells, notes = read_cells(path, sheet, encoding, decimal)
    curves, more = find_curves(cells, Request(where=[*map(Condition.parse, where)], **options))
    return SimpleNamespace(curves=curves, times=curves[0].times, notes=notes + more)


def contents(found):
    for curve in found.curves:
        if curve.fault:
            raise ValueError(curve.fault)
    assert len({curve.group for curve in found.curves}) == len(found.curves)
    return {curve.group: curve.values.tolist() for curve in found.curves}


def hours(found):
    return (found.times / np.timedelta64(1, "h")).tolist()


def dated(days):
    return "date;n\n" + "".join(f"{day};1\n" for day in days)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN, ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r").upper(), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", "   ").replace("time", "# time"), ""),
        (CLEAN.replace(",", " , "), ""),
        (CLEAN.replace(",", ";").replace(".", ","), ""),
        (CLEAN.replace(",", " ").replace(".", ","), ""),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"), ""),
        (CLEAN.replace("1234.5", '"1,234.5"'), ""),
        (CLEAN.replace("\n", ",\n") + ",,\n  \n\n", ""),
        (CLEAN.removeprefix("time,value\n"), ""),
        (",OD (600 nm),Time [h]\n1,1.5,0\n2,2.25,1\n3,1234.5,2\n4,8,3\n", ""),
        ("Growth of yeast, run 2\n\n" + CLEAN, "1 row above the table (line 1)"),
        ("Plate,7\nTime,10:30\n" + CLEAN, "2 rows above the table"),
        (CLEAN.replace("value\n", "value\nh,mg\n"), "1 row outside the table (line 2)"),
        (CLEAN + "Total,1246.25\n", "1 row outside the table (line 6)"),
        (CLEAN.replace("\n", "\n\n"), ""),
        (CLEAN.replace("\n1,", "\n\n1,"), ""),
        (CLEAN.replace("time", '"time\n(h)"'), ""),
        (CLEAN.replace("\n2,", "\ntime,value\n2,"), ""),
        (CLEAN.replace("\n2,", "\npower cut,see log\n2,"), "1 row outside the table (line 4)"),
        (CLEAN.replace("\n3,", "\n# topped up\n3,"), "1 row outside the table (line 5)"),
        (CLEAN + "\nMean,3\nSD,1\nMeasured on day 2\n", "3 rows outside the table"),
        (CLEAN + "NA,3\n,4\n", "2 rows without a time (lines 6, 7)"),
    ],
)
def test_forms_of_one_table_read_alike_and_skipped_rows_are_counted(write, text, note):
    found = curves_in(write(text))
    assert contents(found) == {None: [1.5, 2.25, 1234.5, 8]}
    assert found.times.tolist() == [0, 1, 2, 3]
    skips = [sentence for sentence in found.notes if sentence.startswith("Skipped")]
    assert len(skips) == bool(note)
    assert note in "".join(skips)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,value\n", "no rows of numbers"),
        (CLEAN.replace("1.5", "about 1.5"), "line 2: 'about 1.5' is not a finite number"),
        (CLEAN.replace("2.25", "inf"), "line 3: 'inf' is not a finite number"),
        (CLEAN.replace("2.25", "2,25"), "line 3: '25' stands beyond the header"),
        (CLEAN.replace("2.25", '"2.25'), "quotation marks"),
        ("t;y\n0;950\n1;1,250\n", "line 3: '1,250' may have a decimal mark or a thousands mark"),
        ("t;y\n0;950\n1;1.250\n", "--decimal"),
        ("t,y\n01/02/2024,1\n01/03/2024,2\n", "two ways.*%d/%m/%Y.*%m/%d/%Y"),
        ("t,y\n2024-02-28,1\n2024-02-30,2\n", "line 3: '2024-02-30' is not a date"),
        ("a,b,c\n1,2,3\n2,3,4\n", "--time.*Its columns are 'a', 'b', 'c'"),
        (",time\n1,1790\n2,1800\n", "No column beside the times holds numbers"),
        ("t,b,c\n1,2,3\n1,3,4\n", "--value"),
        (CLEAN.replace("\n2,", "\n\n2o,"), "line 5: '2o' is not a finite number"),
        (dated(["24-03-01", "24-03-02"]), "two ways.*%y-%m-%d"),
        (dated(["Jan-21", "Jan-22", "Jan-23"]), "two ways.*%b-%d"),
        (dated(["2024-03-01 10:00+01:00", "2024-03-01 11:00"]), "line 3.*no time zone"),
        ("x,y\n0,1\n1,2\n\n5,6,7\n6,7,8\n", "--block:\n  block 1, lines 2.*\n  block 2"),
        ("Shaking,,,5,s\n\n" + PLATE_MAP, "no times: block 1, lines 3 to 7.* one reading"),
        ("Shaking,,,5,s\n\n.4,.2,.3,.1\n.2,.5,.1,.3\n.3,.1,.1,.2\n", "no evident column of times"),
        ("Time,a,b\n0:00,1,2\n,3,4\n,5,6\n0:10,2,3\n,4,5\n,6,7\n", "Most rows .* have no time"),
        ("Well,Time(s),0,60,90\nA1,,1,2,3\nA2,,2,3,4\n", "give --transpose"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        contents(curves_in(write(text)))


def test_options_settle_doubts(write):
    assert contents(curves_in(write("t;y\n0;950\n1;1,250\n"), ",")) == {None: [950, 1.25]}
    dates = curves_in(write("t,y\n01/02/2024,1\n01/03/2024,2\n"), date_format="%m/%d/%Y").times
    assert np.diff(dates) == np.timedelta64(1, "D")
    path = write("Время,Длина\n1,2\n", "cp1251")
    assert contents(curves_in(path, encoding="cp1251", values=["длина"])) == {None: [2]}
    with pytest.raises(ValueError, match="cannot be read as utf-8 text"):
        curves_in(path, encoding="utf-8")
    two = write("x,y\n0,1\n1,2\n\n5,6,7\n6,7,8\n")
    assert contents(curves_in(two, blocks=[1])) == {None: [1, 2]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_common_encodings_need_no_option(write, encoding):
    path = write("time\t5 µM\tGröße\n0\t1\t2\n1\t3\t4\n", encoding)
    assert contents(curves_in(path)) == {"5 µM": [1, 3], "Größe": [2, 4]}


@pytest.mark.parametrize("separator", ";|\t")
@pytest.mark.parametrize("day", ["13.03.2024 08:00", "2024-03-13T08:00", "13 Mar 2024 08:00"])
def test_a_label_between_a_date_and_a_decimal_comma(write, day, separator):
    text = f"Date;Tank;Oxygen\n{day};south;7,53\n{day};north;8,1\n".replace(";", separator)
    assert read_cells(write(text))[0].text[1].tolist() == [day, "south", "7,53"]


@given(st.text(st.characters(categories=["L", "S"], exclude_characters="|"), min_size=1))
def test_utf8_is_never_taken_for_another_encoding(write, name):
    assert read_cells(write(f"time,{name}\n0,1\n"))[0].text[0, 1] == name


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y 00:00", "%d %b %Y"]
)
def test_dates(write, layout):
    days = [datetime.date(2024, 1, 2), datetime.date(2024, 1, 20), datetime.date(2024, 3, 4)]
    found = curves_in(write("when,n\n" + "".join(f"{day:{layout}},1\n" for day in days)))
    assert found.times.date.tolist() == days


@pytest.mark.parametrize(
    ("days", "date_format", "meant"),
    [
        ("Nov-21 Dec-21 Jan-22", None, "2021-11-01 2021-12-01 2022-01-01"),
        ("01-Jan-70 01-Jan-75 01-Jan-80", None, "1970-01-01 1975-01-01 1980-01-01"),
        ("30.06.55 30.06.85 30.06.15", None, "1955-06-30 1985-06-30 2015-06-30"),
        ("01/02/60 01/02/70", "%m/%d/%y", "1960-01-02 1970-01-02"),
        ("24-03-01 24-03-02", "%y-%m-%d", "2024-03-01 2024-03-02"),
    ],
)
def test_short_dates(write, days, date_format, meant):
    found = curves_in(write(dated(days.split())), date_format=date_format)
    assert [str(day) for day in found.times.date] == meant.split()


def test_a_time_without_a_zone_is_in_that_of_the_data(write):
    stamps = [f"2024-03-01T0{hour}:00+09:00" for hour in range(4)]
    found = curves_in(write(dated(stamps)), where=["date<=2024-03-01T02:00"])
    assert len(found.times) == 3
    for times in (found.times, stamps):
        clock = Clock.for_times(times)
        assert clock.read(["2024-03-01T06:00", "2024-02-29T21:00Z"]).tolist() == [0.25, 0.25]
        assert clock.read(np.datetime64("2024-03-01T06:00")) == 0.25
        assert clock.spell(0.25) == "2024-03-01T06:00:00+09:00"
    summer = ["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"]
    assert np.diff(curves_in(write(dated(summer))).times)[0] == datetime.timedelta(hours=1)


def test_a_clock_that_passes_midnight(write):
    path = write(dated(f"{hour % 24}:00" for hour in range(0, 36, 3)))
    with pytest.raises(ValueError, match=r"goes back on line 10\. Give --midnight"):
        curves_in(path)
    assert hours(curves_in(path, midnight=True)) == [*range(0, 36, 3)]
    assert max(hours(curves_in(path, midnight=False))) == 21


# Made up in the shapes of four makers' exports. Each has WELLS at 0, 0.5 and 1 hours.
WELLS = {"A1": [0.1, 0.2, 0.4], "A2": [0.1, 0.3, 0.5]}
BIOTEK = """Software Version\t3.11.19
Date\t5/14/2024
Time\t9:15:00 AM
Procedure Details
Start Kinetic\tRuntime 24:00:00 (HH:MM:SS), Interval 0:30:00, 49 Reads

Layout
\t1\t2\t3
A\tSPL1\tSPL2\tBLK

600

Time\tT° 600\tA1\tA2\tA3
0:00:00\t37.0\t0.1\t0.1\t
0:30:00\t37.1\t0.2\t0.3\t
1:00:00\t37.0\t0.4\t0.5\t
0:00:00
0:00:00

Results
\t1\t2\t3
A\t5.1\t6.2\t0.1\tMax V [600]
\t0.99\t0.98\t0.2\tR-Squared [600]
\t0:45:00\t0:15:00\t0:15:00\tt at Max V [600]
"""
SOFTMAX = """##BLOCKS= 1
Plate:\tPlate1\t1.3\tTimeFormat\tKinetic\tAbsorbance\tRaw\tFALSE\t3\t3600\t1800\t\t1\t600
Time\tTemperature(¡C)\tA1\tA2\t
0:00\t37.00\t0.1\t0.1\t
30:00\t37.00\t0.2\t0.3\t
1:00:00\t37.00\t0.4\t0.5\t

~End
Original Filename: run; Date Last Saved: 5/14/2024 9:15:00 AM
"""
TECAN = """Application: i-control,,,Version 2.0
Date:,14.05.2024
Time:,09:15:00

Label: OD
Mode,,,Absorbance
Wavelength,,,600,nm
Number of Flashes,,,25
Start Time:,14.05.2024 09:15:10

Cycle Nr.,1,2,3
Time [s],0,1800,3600
Temp. [°C],37,37.1,37
A1,0.1,0.2,0.4
A2,0.1,0.3,0.5

End Time:,14.05.2024 10:15:40
"""
BMG = """User: USER,Path: data,Test run no.: 12
Test name: growth,Date: 14/05/2024,Time: 09:15:00

Absorbance

Well,Content,Raw Data (600),Raw Data (600),Raw Data (600)
,Time,0 h ,0 h 30 min,1 h
A1,Sample X1,0.1,0.2,0.4
A2,Sample X2,0.1,0.3,0.5
"""


@pytest.mark.parametrize("maker", ["BioTek", "SoftMax", "Tecan", "BMG"])
def test_plate_readers(write, maker):
    text = {"BioTek": BIOTEK, "SoftMax": SOFTMAX, "Tecan": TECAN, "BMG": BMG}[maker]
    transpose = maker in ("Tecan", "BMG")
    found = curves_in(write(text, "cp1252"), transpose=transpose)
    assert contents(found) == WELLS
    assert (found.times / found.times[-1]).tolist() == [0, 0.5, 1]
    twice = curves_in(write(text + "\n" + text.replace("0.4", "0.7")), transpose=transpose)
    assert [*contents(twice).values()] == [*WELLS.values(), [0.1, 0.2, 0.7], WELLS["A2"]]


@pytest.mark.parametrize(
    "head",
    [",", "time,", "Heat,30\nWell,", "Origin,A survey\n\nUpdated,2030-01-05\n\nPlace,"],
)
def test_times_along_a_row(write, head):
    found = curves_in(write(head + "0,2,4\nA1,0.1,0.2,0.4\nA2,0.1,0.3,0.5\n"), transpose=True)
    assert (contents(found), found.times.tolist()) == (WELLS, [0, 2, 4])


def test_several_labels_before_the_times(write):
    path = write("Place,Code,Unit,2000,2002\nNorth,N,People,1,2\nSouth,S,People,3,4\n")
    assert contents(curves_in(path, transpose=True)) == {"North": [1, 2], "South": [3, 4]}
    path = write("Place,2000,2002,Remark\nNorth,1,2,revised\nSouth,3,4,\n")
    assert contents(curves_in(path, transpose=True)) == {"North": [1, 2], "South": [3, 4]}
    path = write("Well,Time(s),0,60\nA1,,1,2\nA2,,3,4\n")
    assert contents(curves_in(path, transpose=True)) == {"A1": [1, 2], "A2": [3, 4]}


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("OD\ntime,A1\n0,1\n1,2\n\nOD\ntime,B1\n0,3\n1,4\n", "A1", "B1"),
        ("OD\ntime,A1\n0,1\n1,2\n\nGlow\ntime,A1\n0,3\n1,4\n", "OD", "Glow"),
        ("OD\ntime,A1\n0,1\n1,2\n\nGlow\ntime,A1\n5,3\n6,4\n", "OD", "Glow"),
        ("600\n\ntime,A1\n0,1\n1,2\n\n450\n\ntime,A1\n0,3\n1,4\n", "600", "450"),
        ("time,y\nwild\n0,1\n1,2\nmutant\n0,3\n1,4\n", "wild", "mutant"),
        ("time,y\n0,1\n1,2\ntime,y\n0.5,3\n1.5,4\n", "#1", "#2"),
        ("time,y\n0,1\n1,2\n\n0,3\n1,4\n", "#1", "#2"),
        ("time,0.5\n0,1\n1,2\n\ntime,5\n0,3\n1,4\n", "0.5", "5"),
        ("time,a,,time,b\n0,1,,5,3\n1,2,,6,4\n", "a", "b"),
        ("time,y,y\n0,1,3\n1,2,4\n", "#1", "#2"),
    ],
)
def test_different_curves_are_never_merged(write, text, first, second):
    assert contents(curves_in(write(text))) == {first: [1, 2], second: [3, 4]}


@pytest.mark.parametrize(
    ("text", "transpose"),
    [
        ("Well,Raw,Raw,Raw,Net,Net,Net\nTime,0,1,2,0,1,2\nA1,4,5,6,1,2,3\n", True),
        ("Kind,Time,A1\nRaw,0,4\nRaw,1,5\nRaw,2,6\nNet,0,1\nNet,1,2\nNet,2,3\n", False),
    ],
)
def test_channels_in_one_block_stay_apart(write, text, transpose):
    found = curves_in(write(text), wide=True, transpose=transpose)
    assert contents(found) == {"Raw, A1": [4, 5, 6], "Net, A1": [1, 2, 3]}


@pytest.mark.parametrize("head", ["about 0", "", "NA"])
def test_readings_without_a_time_above_them_are_named(write, head):
    found = curves_in(write(f"Well,{head},2,4\nA1,1,2,3\nA2,2,3,4\n"), transpose=True)
    assert contents(found) == {"A1": [2, 3], "A2": [3, 4]}
    assert f"No time stands above the numbers under {head!r}" in "".join(found.notes)


def test_each_row_of_times_holds_for_the_wells_below_it(write):
    found = curves_in(write(",0,1\nA1,1,2\nA2,1,3\n\n,0,5\nB1,1,4\nB2,1,5\n"), transpose=True)
    assert [curve.times[-1] for curve in found.curves] == [1, 1, 5, 5]


def test_text_may_stand_between_the_times_and_the_wells(write):
    text = ",0s,600s,1200s\n,37 °C,37 °C,37 °C\nA1,0.1,0.2,0.4\nA2,0.1,0.3,0.5\n"
    assert contents(curves_in(write(text), transpose=True)) == WELLS


def test_a_date_and_a_time_of_day_in_two_columns(write):
    path = write(
        "Date,Time,n\n2024-01-01,11:00 PM,1\n2024-01-02,12:30 AM,2\n2024-01-04,1:00 PM,3\n"
    )
    assert curves_in(path).times.strftime("%d %H:%M").tolist() == [
        "01 23:00",
        "02 00:30",
        "04 13:00",
    ]


def test_a_block_without_times_is_named_and_skipped(write):
    found = curves_in(write("Well,Time,OD\nA1,0,1\nA1,2,3\n\nLast\n" + PLATE_MAP), by=["well"])
    assert contents(found) == {"A1": [1, 3]}
    assert "Skipped block 2, lines 6 to 10 ('Last')." in found.notes


@pytest.mark.parametrize("doses", [("none", "5"), ("5", "none"), ("0", "5")])
def test_empty_rows_may_part_groups(write, doses):
    text = "dose,time,od\n{0},0,1\n{0},1,2\n\n{1},0,3\n{1},1,4\n".format(*doses)
    assert contents(curves_in(write(text), by=["dose"])) == {doses[0]: [1, 2], doses[1]: [3, 4]}


def test_groups_and_filters(write):
    path = write(LONG)
    assert contents(curves_in(path, by=["Strain,dose"])) == {
        "A, 0": [1, 2],
        "B, 0": [3, 4],
        "A, 0.5": [5, 6],
    }
    kept = curves_in(path, where=["strain=a", "dose!=0.50", "time>=1"])
    assert contents(kept) == {None: [2]}
    assert "--where kept 1 of 6 rows." in kept.notes
    assert "--by splits on 'strain', 'dose'" in curves_in(path).notes[0]
    with pytest.raises(ValueError, match="There are 'A', 'B'"):
        curves_in(path, where=["strain=C"])
    with pytest.raises(ValueError, match=r"no column 'mass'\. Its columns are 'strain', 'dose'"):
        curves_in(path, values=["mass"])


def test_the_first_sheet_that_shows_data_is_read(workbook):
    def add_sheets(old):
        old.sheet_state = "hidden"
        old.parent.create_sheet("blank")
        old.parent.create_sheet("notes").append(["Read me"])
        new = old.parent.create_sheet("counts")
        for row in [["A title"], [], ["Date", "Count"], [datetime.date(2024, 1, 2), 1.234]]:
            new.append([None, *row])
        old.parent.active = new

    path = workbook([["t", "y"], [0, 7]], add_sheets)
    found = curves_in(path)
    assert contents(found) == {None: [1.234]}
    assert found.times[0] == np.datetime64("2024-01-02")
    assert "Read the sheet 'counts'" in found.notes[0]
    assert "(line 1)" in found.notes[1]
    assert contents(curves_in(path, sheet="Sheet")) == {None: [7]}
    with pytest.raises(ValueError, match="'Sheet', 'blank', 'notes', 'counts'"):
        curves_in(path, sheet="other")
    path.write_text(CLEAN)
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        curves_in(path)


def test_merged_labels_hold_for_all_their_rows(workbook, write):
    def merge(sheet):
        for cells in ("B1:E1", "B3:B4", "B5:B6", "C3:C6"):
            sheet.merge_cells(cells)

    rows = [["Run 2"], ["strain", "dose", "t", "y"], ["A", 5, 0, 1], [None, None, 1, 2]]
    rows += [["B", None, 0, 3], [None, None, 1, 4]]
    path = workbook([[None, *row] for row in rows], merge)
    assert contents(curves_in(path, by=["strain,dose"])) == {"A, 5": [1, 2], "B, 5": [3, 4]}
    saved = write("strain,t,y\nA,0,1\n,1,2\nB,0,3\n,1,4\n")
    assert contents(curves_in(saved, by=["strain"])) == {"A": [1, 2], "B": [3, 4]}


@pytest.mark.parametrize("shown", ["h:mm:ss", "[h]:mm:ss"])
def test_a_workbooks_hours_go_past_24(workbook, shown):
    def as_clock(sheet):
        for cell in sheet["A"]:
            cell.number_format = shown

    path = workbook([["time", "y"], *([hour / 24, 1] for hour in range(0, 60, 4))], as_clock)
    assert hours(curves_in(path)) == [*range(0, 60, 4)]


def test_formulas_without_values_are_named(workbook):
    with pytest.raises(ValueError, match="formulas, they have no stored values"):
        curves_in(workbook([["time", "raw", "value"], [0, 1, "=B2-1"], [1, 2, "=B3-1"]]))


@pytest.mark.parametrize("place", ["XFD1048576", "CA1000000"])
def test_a_stray_cell_is_refused_before_the_sheet_is_laid_out(workbook, place):
    path = workbook([["t", "y"], [0, 1]], lambda sheet: sheet.__setitem__(place, "x"))
    with pytest.raises(ValueError, match=r"spans 1,0.* Delete stray cells"):
        read_cells(path)


def ods_with_a_last_cell(path, height, width, attributes):
    def row(*values):
        cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
        return f"<table:table-row>{''.join(map(cell.format, values))}</table:table-row>"

    gap = f'<table:table-cell table:number-columns-repeated="{width - 1}"/>'
    space = "urn:oasis:names:tc:opendocument:xmlns"
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content xmlns:office="{space}:office:1.0" '
            f'xmlns:table="{space}:table:1.0"><table:table table:name="a">{row(0, 1)}{row(1, 2)}'
            f'<table:table-row table:number-rows-repeated="{height - 3}">{gap}</table:table-row>'
            f"<table:table-row>{gap}<table:table-cell {attributes}/></table:table-row>"
            "</table:table></office:document-content>",
        )
    return path


def test_a_stray_cell_in_ods_is_refused_and_empty_padding_is_not(tmp_path):
    path, number = tmp_path / "book.ods", 'office:value-type="float" office:value="7"'
    with pytest.raises(ValueError, match=r"spans 200,000 rows and 60 columns\. Delete stray"):
        read_cells(ods_with_a_last_cell(path, 200_000, 60, number))
    assert contents(curves_in(ods_with_a_last_cell(path, 2**20, 2**14, ""))) == {None: [1, 2]}


def test_the_bounds_of_an_xls_sheet_are_checked_before_it_is_opened(tmp_path):
    path = tmp_path / "book.xls"
    path.write_bytes(struct.pack("<HHIIHHH", 0x200, 14, 0, 2**16, 0, 2**8, 0))  # Dimensions
    with pytest.raises(ValueError, match=r"spans 65,536 rows and 256 columns\. Delete stray"):
        read_cells(path)


def test_one_long_line_cannot_blow_up_the_grid(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_CELLS", 1000)
    with pytest.raises(ValueError, match="more than 1,000 cells"):
        read_cells(write("1,2\n" * 50 + "3," * 50))


@given(
    st.lists(
        st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=6),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(",;\t "),
)
def test_ragged_rows_of_numbers_come_back_exactly(write, rows, separator):
    path = write("\n".join(separator.join(map(repr, row)) for row in rows))
    grid = read_cells(path, decimal=".")[0].numbers()
    assert [row[~np.isnan(row)].tolist() for row in grid] == rows
